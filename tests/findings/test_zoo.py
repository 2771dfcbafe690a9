"""One seeded trial of the zoo in each world."""

import pytest

from benchmarks import zoo
from fastgm.evaluation.demo import demo_report

from .conftest import kinds, subjects

# Findings that are true of a fault as well, though they do not name it.
ALSO_TRUE = {"Shuffled columns": {"unrealistic"}}


def test_each_fault_gets_its_own_finding_and_no_other(draw):
    results = zoo.run_trial(zoo.embeddings(*draw(9000)), list(zoo.FAULTS), 3000, 2)
    assert len(results) == len(zoo.FAULTS) - 1
    for name, (is_right, findings) in results.items():
        allowed = {zoo.FAULTS[name].kind, "differs", *ALSO_TRUE.get(name, ())}
        assert is_right and {each.kind for each in findings} <= allowed, (name, findings)


@pytest.mark.parametrize(
    ("world", "names"),
    [
        (
            "dinov2",
            ["Fresh real data", "A dropped class", "A dropped class, no labels", "Truncation: shrunk to 0.8"],
        ),
        ("mnist", ["Fresh real data", "2% mirrored, shifted copies", "Blur"]),
        ("diamonds", ["Fresh real data", "5% junk", "2% near copies", "A broken column", "Shuffled columns"]),
    ],
)
def test_faults_in_real_data(real_data, world, names):
    for name, (is_right, findings) in zoo.run_trial(zoo.load(world, real_data), names, 5000, 0).items():
        assert is_right, (name, findings)
        assert any(each.kind == "copies" for each in findings) == ("copies" in name)


def test_the_demo_shows_one_finding_for_each_model():
    report = demo_report()
    assert report["faithful"].findings == []
    expected = [set(), {"missing"}, {"unrealistic"}, {"copies"}, {"narrow"}, {"repeats"}]
    assert list(map(kinds, report.models)) == expected
    assert subjects(report["mode-dropping"], "missing") == {6, 7, 8, 9}
