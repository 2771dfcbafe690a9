import base64
import dataclasses
import io
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

import fastgm as gm
from fastgm.evaluation.run import Run
from fastgm.views.numbers import estimate_text
from fastgm.views.page.histograms import distance_histogram
from fastgm.views.page.intervals import charts_of
from fastgm.views.summary import matched_tables


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def pictures(self):
        urls = [attributes["src"] for tag, attributes in self.tags if tag == "img"]
        return [np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))) for url in urls]


@pytest.fixture
def report(sets):
    real, generated, holdout = sets
    models = {"shifted": generated, "copier": real[:100] + 0.01}
    return gm.evaluate(real, models, holdout=holdout, labels=real[:, 0] > 0)


def test_the_page_has_every_part_and_loads_nothing(report, tmp_path):
    report.to_html(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text("utf-8")
    assert html == report.to_html()
    page = Page(html)
    titles = re.findall("<h2>(.*?)[,<]", html)
    assert titles[:2] == ["Findings", "Scores"] and {"Examples", "Beside real data", "Classes"} < set(titles)
    assert estimate_text(report["shifted"]["kid"]) in page.text.replace("\xa0", " ")
    assert all(finding.text in page.text for model in report.models for finding in model.findings)
    assert not re.search(r"<script|<link|href=|src=\"|url\(|@import|https?:", html)


def test_the_notebook_view_styles_only_itself(report):
    html = report._repr_html_()
    assert html.strip() in report.to_html()
    page = Page(html)
    assert not {"html", "body", "meta"} & {tag for tag, _ in page.tags}
    assert not any("id" in attributes for _, attributes in page.tags)
    css = re.sub(r"/\*.*?\*/|@container[^{]*{", "", html.split("<style>")[1].split("</style>")[0])
    selectors = [each for group in re.findall(r"([^{}]+){", css) for each in group.split(",")]
    assert selectors and all(".fastgm-report" in selector for selector in selectors)


def test_names_and_labels_stay_text(sets):
    real, generated, holdout = sets

    def page(name, label):
        labels = np.where(real[:, 0] > 0, label, "z")
        return Page(gm.evaluate(real, {name: generated}, holdout=holdout, labels=labels).to_html())

    name, label = '"><script>{{ 7 * 7 }}</script>&amp;', "</style><img src=x onerror=f()>"
    hostile = page(name + "\udc80\u202e", label)
    assert hostile.tags == page("m" * len(name), "a").tags
    assert name + r"\udc80\u202e" in hostile.text and label in hostile.text


def test_a_baseline_shares_an_axis_only_with_scores_of_its_size(report):
    tables = matched_tables(report, report.models)[:2]
    assert [{column.size for column in table.columns} for table in tables] == [{200}, {100}]
    for table, model in zip(tables, report.models, strict=True):
        scores = model.matched.scores["kid"], model.matched.baseline["kid"]
        ends = np.array([each.value + 1.96 * each.stderr * np.array([-1, 0, 1]) for each in scores])
        expected = 4 + 92 * (ends - ends.min()) / np.ptp(ends)
        np.testing.assert_allclose([mark.places for mark in charts_of(table)["kid"]], expected, atol=0.06)


def test_histograms_count_every_row_in_shared_bins(report, sets):
    bins = distance_histogram(report["shifted"])
    for shares, rows in ((bins.generated, sets[1]), (bins.real, sets[2])):
        inner_edges = bins.edges[1:-1]
        counts = np.bincount(np.digitize(cdist(rows, sets[0]).min(axis=1), inner_edges), minlength=40)
        np.testing.assert_allclose(shares, counts / len(rows))


@pytest.mark.parametrize(
    "stored",
    [lambda x: x, lambda x: x.transpose(0, 3, 1, 2) / 127.5 - 1, lambda x: x.reshape(len(x), -1)],
    ids=["bytes", "channels first", "flat"],
)
def test_a_copy_is_pictured_beside_its_training_image(stored, rng):
    smooth = gaussian_filter(rng.normal(size=(80, 12, 12, 3)), (0, 2, 2, 0))
    images = (128 + 600 * smooth).clip(0, 255).astype(np.uint8)
    images[51] = images[7]
    images[51, 0, 0] ^= 16
    html = gm.evaluate(stored(images[:40]), stored(images[40:]), features="raw").to_html()
    nearest = Page(html.partition("Samples nearest to a training item")[2])
    np.testing.assert_array_equal(nearest.pictures()[:2], images[[51, 7]])
    titles = [attributes["title"] for tag, attributes in nearest.tags if tag == "img"]
    assert titles[:2] == ["row 11 of generated", "row 7 of real"]


@pytest.mark.parametrize("shape", [(64,), (768,), (3, 4), (16, 16, 16)])
def test_features_are_not_taken_for_images(shape, rng):
    assert not Page(gm.evaluate(*rng.normal(size=(2, 30, *shape)), metrics="kid").to_html()).pictures()


@pytest.mark.parametrize("side", [48, 128])
def test_many_models_of_incompressible_images_stay_small(side, rng):
    real, generated = rng.integers(256, size=(2, 40, side, side, 3), dtype=np.uint8)
    report = gm.evaluate(real, generated, metrics="kid", features="raw")
    html = renamed(report, [f"model {number}" for number in range(200)]).to_html()
    assert len(Page(html).pictures()) > 100 and len(html.encode()) < 5e6
    assert "8 of the 200 models" in html and "Over training" in html


def renamed(report, names):
    [model] = report.models
    models = [
        dataclasses.replace(model, generated=dataclasses.replace(model.generated, name=name))
        for name in names
    ]
    return dataclasses.replace(report, models=models)


def test_real_rows_of_a_table_show_only_when_asked(rng):
    pandas = pytest.importorskip("pandas")
    real = pandas.DataFrame(
        {"salary": rng.permutation(900)[:300] * 10 + 70_003, "age": rng.normal(40, 9, 300)}
    )
    report = gm.evaluate(real, real[:150].assign(age=real["age"][:150] + 1e-3))

    def salaries(text):
        return [value for value in real["salary"] if re.search(rf"(?<![\d.]){value}(?!\d)", text)]

    assert not salaries(report.to_html()) and not salaries(report.to_json() + repr(report))
    assert salaries(report.to_html(real_rows=True))


@pytest.mark.parametrize("rows", [np.ones((30, 3)), np.arange(30.0), np.eye(2)], ids=["equal", "line", "two"])
def test_degenerate_sets_have_finite_plots(rows):
    html = gm.evaluate(rows, rows, holdout=rows + 0.5, k=1).to_html()
    assert "Scores" in html and not re.search(r"\b(nan|inf)\b", html)


def test_moments_alone_give_the_table_and_the_reason(sets, tmp_path):
    np.savez(tmp_path / "stats.npz", mu=np.zeros(6), sigma=np.eye(6))
    page = Page(gm.evaluate(tmp_path / "stats.npz", sets[1]).to_html())
    assert "holds only moments" in page.text and "svg" not in dict(page.tags)


def test_the_page_does_not_depend_on_the_rows_any_more(report, sets):
    html = report.to_html()
    sets[1][:] = 0
    assert report.to_html() == html


def test_to_html_does_not_replace_an_input(files):
    with pytest.raises(gm.InputError, match="also an input"):
        gm.evaluate("real.npy", "generated.npy", metrics="kid").to_html("generated.npy")


def test_the_command_writes_the_page_even_if_a_threshold_fails(files, command):
    code, out, _ = command("evaluate real.npy generated.npy --html page.html --fail-above kid=0")
    assert code == 1 and "kid" in out
    assert "generated.npy" in Page(Path("page.html").read_text("utf-8")).text


@pytest.mark.parametrize("path", ["missing/page.html", "holdout.npy"])
def test_a_bad_path_is_refused_before_the_run(path, files, command, monkeypatch):
    monkeypatch.delattr(Run, "report")
    code, _, error = command(f"evaluate real.npy generated.npy --html {path}")
    assert code == 2 and path in error and error.count("\n") == 1


def test_the_demo_writes_its_page(files, command, tmp_path):
    assert command("demo --html demo.html")[0] == 0
    assert "mode-dropping" in (tmp_path / "demo.html").read_text(encoding="utf-8")
    assert command("demo --html real.npy")[0] == 2
