import base64
import dataclasses
import io
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

import fastgm as gm
from fastgm.data import as_rows
from fastgm.evaluation.page.copies import likeliest_copies
from fastgm.evaluation.page.histograms import distance_histogram
from fastgm.evaluation.page.intervals import score_charts
from fastgm.evaluation.page.pictures import image_shape
from fastgm.evaluation.page.witness import PrincipalPlane, witness_maps
from fastgm.evaluation.run import Evaluation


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
    assert [tag for tag, _ in page.tags].count("h2") == 6
    assert f"{report['shifted']['frechet'].value:.4g}" in page.text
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
    charts = [chart for chart in score_charts(report, report.models) if chart.score == "kid"]
    assert [chart.size for chart in charts] == [200, 100]
    for chart, model in zip(charts, report.models, strict=True):
        scores = model.matched.scores["kid"], model.matched.baseline["kid"]
        ends = np.array([each.value + 1.96 * each.stderr * np.array([-1, 0, 1]) for each in scores])
        expected = 4 + 92 * (ends - ends.min()) / np.ptp(ends)
        np.testing.assert_allclose([chart.marks[0].places, chart.baseline.places], expected, atol=0.06)


def test_histograms_count_every_row_in_shared_bins(report, sets):
    bins = distance_histogram(report["shifted"])
    for shares, rows in ((bins.generated, sets[1]), (bins.holdout, sets[2])):
        inner_edges = np.linspace(bins.low, bins.high, 41)[1:-1]
        counts = np.bincount(np.digitize(cdist(rows, sets[0]).min(axis=1), inner_edges), minlength=40)
        np.testing.assert_allclose(shares, counts / len(rows))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.sampled_from([1e-100, 1.0, 1e100]), st.sampled_from([0, 1e6]))
def test_the_plane_is_that_of_principal_components(seed, scale, offset):
    real, other = np.random.default_rng(seed).normal(size=(2, 60, 4)) * [1, 8, 3, 0.5]
    _, values, axes = np.linalg.svd(real - real.mean(axis=0))
    plane = PrincipalPlane(as_rows((real + offset) * scale, "real"))
    found = plane.project(as_rows((other + offset) * scale, "other")) * np.sqrt(plane.unit) / scale
    np.testing.assert_allclose(abs(found), abs((other - real.mean(axis=0)) @ axes[:2].T), atol=1e-6)
    assert plane.variance_shown == pytest.approx((values[:2] ** 2).sum() / (values**2).sum())


def test_colour_marks_a_dropped_mode_and_not_noise(rng):
    real, good, narrow = rng.normal(size=(3, 400, 5))
    real[:200] += 6
    good[rng.random(400) < 0.5] += 6
    report = gm.evaluate(real, {"good": good, "narrow": narrow}, metrics="mmd")
    fair, dropped = (np.array(each.real)[:, 2] for each in witness_maps(report.real, report.models))
    assert (fair == 0).mean() > 0.9
    assert (dropped[:200] > 0).all() and (dropped[200:] < 0).all()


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
    report = gm.evaluate(stored(images[:40]), stored(images[40:]), metrics="memorization")
    page = Page(report.to_html())
    np.testing.assert_array_equal(page.pictures()[:2], images[[51, 7]])
    first = likeliest_copies(report.real, report.models, 1)[0].pairs[0]
    assert (first.generated, first.train, first.verdict) == (
        "row 11",
        "row 7 of real",
        "near copy",
    )


@pytest.mark.parametrize("shape", [(64,), (768,), (3, 4), (16, 16, 16), (2, 8, 8, 3)])
def test_features_are_not_taken_for_images(shape, rng):
    assert image_shape([as_rows(rng.normal(size=(50, *shape)), "real")]) is None


@pytest.mark.parametrize("side", [64, 128])
def test_many_models_of_incompressible_images_stay_small(side, rng):
    real, generated = rng.integers(256, size=(2, 12, side, side, 3), dtype=np.uint8)
    report = gm.evaluate(real, generated, metrics="memorization")
    html = dataclasses.replace(report, models=report.models * 40).to_html()
    assert len(Page(html).pictures()) > 100 and len(html.encode()) < 3e6
    assert "Only the first 24 models" in html


def test_a_million_rows_are_sampled(rng):
    real, generated = rng.standard_normal((2, 10**6, 2), dtype=np.float32)
    html = gm.evaluate(real, generated, metrics="mmd", estimator="linear", baseline=False).to_html()
    assert "Sample of 800 real and 800 generated rows" in html and len(html) < 1e5


@pytest.mark.parametrize("rows", [np.ones((30, 3)), np.arange(30.0), np.eye(2)], ids=["equal", "line", "two"])
def test_degenerate_sets_have_finite_plots(rows):
    html = gm.evaluate(rows, rows, holdout=rows, k=1).to_html()
    assert "Where the sets differ" in html and not re.search(r"\b(nan|inf)\b", html)


def test_moments_alone_give_the_table_and_the_reason(sets, tmp_path):
    np.savez(tmp_path / "stats.npz", mu=np.zeros(6), sigma=np.eye(6))
    page = Page(gm.evaluate(tmp_path / "stats.npz", sets[1]).to_html())
    assert "holds only moments" in page.text and "svg" not in dict(page.tags)


def test_rows_overwritten_since_the_run_are_not_drawn(report, sets):
    sets[1][:] = 0
    text = Page(report.to_html()).text
    assert "shifted has changed since it was scored" in text
    assert "Where the sets differ" not in text and "Likeliest copies" not in text


def test_to_html_does_not_replace_an_input(files):
    with pytest.raises(gm.InputError, match="also an input"):
        gm.evaluate("real.npy", {"model": "generated.npy"}, metrics="kid").to_html("generated.npy")


def test_the_command_writes_the_page_even_if_a_threshold_fails(files, command):
    code, out, _ = command("evaluate real.npy generated.npy --html page.html --fail-above kid=0")
    assert code == 1 and "kid" in out
    assert "generated.npy" in Page(Path("page.html").read_text("utf-8")).text


@pytest.mark.parametrize("path", ["missing/page.html", "holdout.npy"])
def test_a_bad_path_is_refused_before_the_run(path, files, command, monkeypatch):
    monkeypatch.delattr(Evaluation, "run")
    code, _, error = command(f"evaluate real.npy generated.npy --html {path}")
    assert code == 2 and path in error and error.count("\n") == 1


def test_the_demo_writes_its_page(files, command, tmp_path):
    assert command("demo --html demo.html")[0] == 0
    assert "mode-dropping" in (tmp_path / "demo.html").read_text(encoding="utf-8")
    assert command("demo --html real.npy")[0] == 2
