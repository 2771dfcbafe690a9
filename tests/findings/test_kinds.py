import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastgm as gm
from fastgm.findings import pictures
from fastgm.findings.evidence import Counts

from .conftest import QUICK, diagnosed, kinds, subjects


@pytest.fixture(scope="module")
def diamonds(real_data):
    return pd.read_csv(real_data / "diamonds.csv").sample(frac=1, random_state=0)


def test_counts_agree_with_scipy():
    counts = Counts(12, 400, 31, 300)
    assert counts.pvalue_of_excess(1) == pytest.approx(stats.binomtest(31, 43, 3 / 7, "greater").pvalue)
    g_test = stats.chi2_contingency([[12, 388], [31, 269]], correction=False, lambda_="log-likelihood")
    assert 2 * counts.evidence == pytest.approx(g_test.statistic)


def test_alignment_agrees_with_trying_every_shift(rng):
    queries, candidates = (rng.random(shape, np.float32) for shape in [(5, 14, 16), (5, 2, 14, 16)])
    windows = np.lib.stride_tricks.sliding_window_view(candidates.astype(float), (10, 12), (2, 3))
    inner = queries[:, None, None, None, 2:-2, 2:-2]
    squared = [
        np.square(windows - each).sum(axis=(4, 5)).min(axis=(2, 3)) for each in (inner, inner[..., ::-1])
    ]
    np.testing.assert_allclose(pictures._align(queries, candidates)[0] ** 2, np.minimum(*squared), rtol=1e-4)


def test_a_column_is_tested_whatever_its_scale(rng):
    real, generated = rng.normal(5, size=(2, 300, 40)) * np.geomspace(1e-6, 1e3, 40)
    generated[:, 2] *= -10
    [finding] = diagnosed(real, generated).findings
    assert (finding.kind, finding.subject, finding.size) == ("column", 2, 1)
    assert "too low" in finding.text and sum(finding.histogram["generated"]) == 300


def test_a_broken_column_hides_no_other_fault(draw):
    (real, labels), (generated, _) = draw(2000), draw(2000, range(7))
    generated[:, 3] += 30
    model = diagnosed(real, generated, labels=labels)
    assert kinds(model) == {"column", "missing"}
    assert (subjects(model, "column"), subjects(model, "missing")) == ({3}, {7})


def test_a_difference_that_has_no_other_name(rng):
    real, generated = rng.normal(size=(2, 1500, 3))
    generated[:, 2] = np.abs(generated[:, 2]) * np.sign(generated[:, 0] * generated[:, 1])
    assert "differs" in [each.kind for each in diagnosed(real, generated).findings]


def test_missed_rows_are_shown_beside_truncation(draw):
    (real, labels), (generated, _) = draw(2000), draw(2000, range(7))
    model = diagnosed(real, 0.8 * generated + 0.2 * real.mean(axis=0))
    assert {"narrow", "missing"} <= kinds(model)
    assert {labels[each.row] for each in model._examples.missed} == {7}


def test_swapped_conditions_are_named_with_per_class_scores(draw):
    (real, labels), (generated, asked) = draw(1500), draw(1500)
    swapped = np.array([1, 0, 2, 3, 4, 5, 6, 7])[asked].astype(str)
    model = diagnosed(real, generated, labels=labels, generated_labels=swapped)
    assert kinds(model) == {"condition"} and subjects(model, "condition") == {0, 1}
    scores = gm.prdc(real, generated)
    for each in model.classes:
        own = swapped == str(each.label)
        assert (each.requested, each.precision) == (own.sum(), pytest.approx(scores.is_precise[own].mean()))
        assert (each.accuracy < 0.1) == (each.label < 2) and each.expected_accuracy > 0.9


def test_labels_that_cannot_be_checked_are_noted(draw):
    (real, labels), (generated, asked) = draw(100), draw(100)
    assert "have none" in gm.evaluate(real, generated, generated_labels=asked, **QUICK).notes[0]
    report = gm.evaluate(real, generated, labels=labels, generated_labels=asked + 8, **QUICK)
    assert "no class" in report.notes[0] and report.findings == []


def test_one_of_hundreds_of_classes_is_found_by_its_coverage(rng):
    centres, labels = 3 * rng.normal(size=(300, 16)), np.arange(9000) % 300
    real, generated = centres[labels] + rng.normal(size=(2, 9000, 16))
    model = diagnosed(real, generated[labels != 299], labels=labels)
    assert subjects(model, "missing") == {299}


def test_copies_of_a_much_repeated_training_row_are_found_and_shown(draw, rng):
    real, generated = draw(1500)[0], draw(1500)[0]
    real[:600] = real[:60].repeat(10, axis=0)
    generated[:60] = real[:600:10] + 0.01 * rng.normal(size=(60, 12))
    model = diagnosed(real, generated)
    assert "copies" in kinds(model)
    assert all(each.is_copy and each.source.row // 10 == each.sample.row for each in model._examples.copies)


def test_collapse_onto_training_rows_is_both_faults(draw, rng):
    real = draw(1000)[0]
    model = diagnosed(real, rng.choice(real[:50], 1000) + 0.01 * rng.normal(size=(1000, 12)))
    assert kinds(model) == {"copies", "repeats"}
    assert all(count > 20 for _, count in model._examples.repeated)


def test_mirrored_copies_are_found_whatever_the_features(cifar_images):
    real, generated = cifar_images["train"][:500], cifar_images["test"][:500].copy()
    generated[:50] = np.roll(real[:50, :, ::-1], 2, axis=2)
    model = diagnosed(real, generated, features=lambda batch: np.reshape(batch, (len(batch), -1))[:, ::97])
    assert kinds(model) == {"copies"}
    for each in model._examples.copies:
        assert each.change == "mirrored, moved by 2 pixels"
        np.testing.assert_array_equal(each.source.picture, real[each.sample.row])


def test_a_rare_category_that_is_dropped_is_under_covered(diamonds):
    real, unseen = diamonds[:5000], diamonds[5000:10000]
    model = diagnosed(real, unseen[unseen.clarity != "I1"], labels=real.clarity)
    assert [each.label for each in model.classes if each.under_covered] == ["I1"]
    assert [(each.kind, each.subject) for each in model.findings] == [("missing", "I1")]


@pytest.mark.parametrize("as_array", [False, True])
def test_resampled_rows_with_noise_are_copies(diamonds, rng, as_array):
    real = diamonds[:5000].select_dtypes("number").astype(float)
    generated = real.sample(5000, replace=True, random_state=0) + rng.normal(0, 0.05 * real.std(), real.shape)
    sets = (real.to_numpy(), generated.to_numpy()) if as_array else (real, generated)
    assert "copies" in kinds(diagnosed(*sets))


def test_a_holdout_shows_copies_too_noisy_to_recognise(rng):
    real, holdout = rng.normal(size=(2, 2000, 16))
    noisy = 0.8 * real + 0.6 * rng.normal(size=real.shape)
    assert "copies" in kinds(diagnosed(real, noisy, holdout=holdout))


def test_the_json_holds_no_real_row(rng):
    real = pd.DataFrame(
        {
            "pay": rng.normal(5e4, 1e4, 300).round(2),
            "who": [f"rare{i // 2}" if i < 20 else "common" for i in range(300)],
        }
    )
    report = gm.evaluate(real, real[:200], **QUICK)
    text = report.to_json()
    assert "copies" in kinds(report.models[0])
    assert "rare" not in text and not any(f"{pay:.2f}" in text for pay in real.pay)
    examples = report.models[0]._examples
    assert all(
        each.is_private for each in [*examples.missed, *examples.unrealistic, examples.copies[0].sample]
    )


def test_threads_metrics_and_references_change_nothing(draw, tmp_path):
    (real, labels), (generated, _) = draw(6000), draw(3000, range(6))
    generated[:100] = real[:100]
    gm.Reference(real, **QUICK).save(tmp_path / "real.npz")
    found = []
    for threads, source, metrics in [
        (1, real, "mmd"),
        (3, real, "recall"),
        (2, tmp_path / "real.npz", "mmd"),
    ]:
        with gm.config(threads=threads):
            found.append(
                [
                    each.to_dict()
                    for each in diagnosed(source, generated, labels=labels, metrics=metrics).findings
                ]
            )
    assert len(found[0]) >= 3 and found[0] == found[1] == found[2]


def test_findings_can_be_turned_off(draw):
    (real, labels), (generated, _) = draw(500), draw(500, range(7))
    model = diagnosed(real, generated, labels=labels, findings=False)
    assert model.findings is None and [each.label for each in model.classes if each.under_covered] == [7]


def test_tiny_sets_that_are_far_apart_simply_differ(rng):
    real, generated = rng.normal(size=(2, 8, 6))
    [finding] = diagnosed(real, generated + 50).findings
    assert finding.kind == "differs" and "slight" not in finding.text
