import numpy as np
import pytest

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
        ("\ufeffa,b\r\n1.5,-2\r\n\r\n0.25,4\r\n,\r\n5,6.5\r\n", ""),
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
