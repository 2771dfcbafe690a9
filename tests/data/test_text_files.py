import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastgm.data import matching_rows
from tests.data.checks import assert_refused, assert_rows, everything, open_under

VALUES = [[1.5, -2], [0.25, 4], [5, 6.5]]


@pytest.fixture
def write(tmp_path):
    def write(text, name="x.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize(
    ("text", "selector"),
    [
        ("1.5,-2\n0.25,4\n5,6.5", ""),
        ("\ufeffa,b\r\n1.5,-2\r\n\r\n0.25,4\r\n   \n5,6.5\r\n,\r\n,\r\n", ""),
        ("a,b\n1.5,-2\n,\n0.25,4\n5,6.5\n", ":empty=skip"),
        (",\n1.5,-2\n0.25,4\n5,6.5\n", ""),
        ("# Exported: today, noon\n# Source: here\na,b\n1.5,-2\n0.25,4\n5,6.5\n", ""),
        ("# made by a script\n1.5 -2\n0.25 4\n5 6.5\n", ""),
        ("My export\n1.5,-2\n0.25,4\n5,6.5\n", ""),
        ("RI,Na\n1.5,-2\n0.25,4\n5,6.5\n", ""),
        ("1,5|-2,0\n0,25|4,0\n5,0|6,5\n", ""),
        ('"a" "b"\n"7" 1.5 -2\n"3" 0.25 4\n"9" 5 6.5\n', ":header=yes"),
        ("3 2\nthe 1.5 -2\n, 0.25 4\n# 5 6.5\n", ":-0"),
        ("# 1.5 -2\nof 0.25 4\nto 5 6.5\n", ":-0"),
        ('" 1.5 -2\n"of 0.25 4\nto" 5 6.5\n', ":-0,quotes=no"),
        ('3 2\nthe 1.5 -2 \n" 0.25 4 \nto 5 6.5 \n', ":-0:quotes=no"),
        ("NA,1.5,-2\nEU,0.25,4\nUS,5,6.5\n", ":-0"),
        ("My export\n\na\tb\n1.5\t-2\n0.25\t4\n5\t6.5\n", ""),
        ('Title,,\n,,\na,b,\n"1.5", -2,\n0.25,4,\n5,6.5,\n', ""),
        ("1,5;-2,0\n0,25;4,0\n5,0;6,5\n", ""),
        ("sep=;\na;b\r\n1.5;-2\n0.25;4\r\n5;6.5\n", ""),
        ('a;b;t\n1,5;-2;"u, v, w"\n0,25;4;"u, v, w"\n5;6,5;"u; v"\n', ":-t"),
        ('t,a,b\n"u; v",1.5,-2\n"u, v",0.25,4\n"u ""v""",5,6.5\n', ":-t"),
        ("1.5 -2\n0.25 4\n5 6.5\n", ""),
        ("0,1\n1.5,-2\n0.25,4\n5,6.5\n", ""),
        (",0,1\n7,1.5,-2\n3,0.25,4\n9,5,6.5\n", ""),
        ("id,a,b,kind\n7,1.5,-2,u\n3,0.25,4,v\n9,5,6.5,w\n", ":-id,-kind"),
        ("g,f1,f2\n7,1.5,-2\n3,0.25,4\n9,5,6.5\n", ":f*"),
        ("0,1.5,-2\n1,0.25,4\n2,5,6.5\n", ":-0"),
        ("2020,2021\n1.5,-2\n0.25,4\n5,6.5\n", ":header=yes"),
    ],
)
def test_spellings_of_one_table(write, text, selector):
    np.testing.assert_array_equal(everything(write(text) + selector), VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3,4,5\n", "row 1 .* more cells"),
        ("a,b,c\n1,2,3\n4,5\n7,8,9\n1,2,3\n", "row 1 .* no value in column 'c'"),
        ("a,b\n1,2\n3,4,,5\n7,8\n1,2\n", "row 1 .* more cells"),
        ("1,oops\n3,4\n5,6\n", "row 0 .* 'oops'"),
        ("a,b\nNA,NA\n3,4\n", "row 0 .* 'NA'"),
        ("a,b\n1,2\n3,inf\n", "row 1 .* 'inf'"),
        ("id,a\n7,0.5\n3,0.5\n", "'id' .* index or id"),
        ("0,0.5\n1,0.5\n2,0.5\n", "'0' .* index or id"),
        ("0,1,2\n5,3,8\n4,4,1\n", "header=yes"),
        ("a;b\n1,234;5\n7;8\n", "thousands"),
        (",a,b\n0,1,2\n1,5,3\n2,4,4\nTotal,10,9\n", "row 3 .* total"),
        pytest.param("1," * 20_000, "more than 16,384 columns", id="wide"),
        ("a,b\n1,2\n,\n3,4\n", "row 1 .* empty.*empty=skip"),
        ("a,b\n,\n1,2\n3,4\n", "row 0 .* empty"),
        ('a\n1\n""\n3\n', "row 1 .* empty"),
        ("a\tb\n1\t2\n\t\n3\t4\n", "row 1 .* empty"),
        ("a b\n1 2\n \n3 4\n", "row 1 .* empty"),
        ("2020,2021\n1.5,-2\n0.25,4\n", "header=yes"),
        ("400,410,420\n1.5,-2,1\n0.25,4,1\n", "header=yes"),
        ("x\n1,5\n2,25\n7,5\n", "one column of decimal commas"),
        ("a b\n7 1.5 -2\n3 0.25 4\n", "fewer names"),
        ("1.5\n1,2,3.5\n4,5,6.5\n", "row 0 .* no value"),
        ("3 2\nthe 1.5 -2\nof 0.25 4\nto 5 6.5\n", "row 0 .* 'the'.* column '0'"),
        ('a 1 2\n"b 3 4\nc 5 6\nd" 7 8\ne 9 1\n', "row 1 .*quotes=no"),
        ('"a\t1\nb"\t2\nc\t3\n', "row 0 .*quotes=no"),
        ('4 2\nthe 1.5 -2\nof 1 2\n" 0.25 4\nto 5 6.5\n', "row 2 .*quotes=no"),
        ("a,b\n1,2\n5,3\n4,4\n10,9\n", "row 3 .* total"),
        ("a,b\n1,2\n1_0,3\n", "row 1 .* '1_0'"),
        ("a,a\n1,2\n", "more than one column named 'a'"),
        ("1,2\n" * 300 + '"3,4\n5,6\n', "x.csv"),
    ],
)
def test_refusals_name_their_cause(write, tmp_path, text, message):
    caught = assert_refused(write(text), message)
    assert caught.traceback and not open_under(tmp_path)


def test_columns_are_matched_between_files_and_shards(write):
    first = write("a,b\n1.5,-2\n0.25,4\n5,6.5\n", "[first].csv")
    second = write("b,a\n-2,1.5\n4,0.25\n6.5,5\n")
    assert_rows(matching_rows(x=first, y=second)[1], VALUES)
    np.testing.assert_array_equal(everything([first, second]), VALUES * 2)


def test_a_long_table_keeps_every_bit(tmp_path, rng):
    x = rng.normal(size=(3000, 50))
    np.savetxt(tmp_path / "x.txt", x)
    np.testing.assert_array_equal(everything(tmp_path / "x.txt"), x)


def test_an_open_quote_in_a_dropped_column_loses_no_rows(write):
    assert_refused(write('a,b,note\n1,2,x\n1,2,"x\n3,4,y\n5,6,z\n') + ":-note", "row 1 .* quote")
    assert everything(write('a,b,note\n1,2,"two\nlines"\n3,4,y\n') + ":-note").tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("delimiter", " ,\t")
def test_numpy_headers_name_their_own_columns(tmp_path, rng, delimiter):
    x = rng.normal(size=(5, 3))
    np.savetxt(tmp_path / "x.txt", x, delimiter=delimiter, header=delimiter.join("abc"))
    for index, column in enumerate("abc"):
        np.testing.assert_array_equal(everything(f"{tmp_path / 'x.txt'}:{column}")[:, 0], x[:, index])


def test_only_a_leading_column_without_a_name_is_an_index(write):
    assert everything(write(",a,,c\n0,1.5,2,3\n1,4.5,5,9\n")).tolist() == [[1.5, 2, 3], [4.5, 5, 9]]


@given(
    shape=st.tuples(st.integers(4, 70), st.integers(2, 5)),
    delimiter=st.sampled_from(",;\t| "),
    header=st.booleans(),
    title=st.sampled_from(["", "Results\n\n", "# run 7\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    damage=st.sampled_from([None, "empty", "short", "long", "quotes"]),
    seed=st.integers(0, 1000),
)
def test_a_table_is_read_whole_or_refused(
    tmp_path_factory, shape, delimiter, header, title, quoting, damage, seed
):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=shape)
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(x.tolist())
    lines, row = text.getvalue().splitlines(), rng.integers(1, len(x) - 1)
    if damage == "quotes":
        lines[row + 1] = lines[row + 1].replace(delimiter, f'"{delimiter}', 1)
    lines[row] = {
        None: lines[row],
        "empty": delimiter * (shape[1] - 1),
        "short": lines[row].rpartition(delimiter)[0],
        "long": f"{lines[row]}{delimiter}1",
        "quotes": f'"{lines[row]}',
    }[damage]
    path = tmp_path_factory.mktemp("table") / "x.txt"
    names = [delimiter.join("abcde"[: shape[1]])] * header
    path.write_text(title * (header or delimiter != " ") + "\n".join(names + lines))
    if damage:
        assert_refused(path, "row")
    else:
        np.testing.assert_array_equal(everything(path), x)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 2, 1), (0, 3, 1, 2)])
def test_parquet_tensors(tmp_path, rng, axes):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    x = rng.normal(size=(70, 2, 3, 4)).transpose(axes)
    tensors = arrow.FixedShapeTensorArray.from_numpy_ndarray(x)
    parquet.write_table(arrow.table({"name": ["a"] * 70, "x": tensors}), tmp_path / "x.parquet")
    if axes == (0, 3, 1, 2):
        assert_refused(tmp_path / "x.parquet", "rotated axes")
    else:
        assert assert_rows(tmp_path / "x.parquet", x).shape == x.shape
