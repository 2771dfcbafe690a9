import numpy as np
import pytest
from sklearn import neighbors
from sklearn.manifold import TSNE
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastgm as gm
from fastgm.sklearn import KernelDensity, KNeighborsTransformer
from tests import naive


@pytest.fixture
def clusters(rng):
    labels = np.arange(90) % 3
    return rng.normal(size=(90, 5)) + 12 * np.eye(5)[labels], labels


@pytest.mark.parametrize(
    "estimator",
    [
        KernelDensity(),
        KernelDensity(bandwidth="auto"),
        KNeighborsTransformer(),
        KNeighborsTransformer(mode="connectivity"),
    ],
    ids=repr,
)
def test_passes_check_estimator(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert len(results) > 30
    assert [result for result in results if result["status"] == "failed"] == []


def test_density_is_right_in_many_dimensions(rng):
    samples, test = rng.random((500, 784)), rng.random((20, 784))
    model, expected = KernelDensity(bandwidth=0.2).fit(samples), naive.parzen(samples, test, 0.2)
    samples[:] = 0
    np.testing.assert_allclose(model.score_samples(test), expected, atol=1e-4)
    assert model.score(test) == pytest.approx(expected.sum())


def test_bandwidth_rules(clusters):
    rows, _ = clusters
    for rule in ("scott", "silverman"):
        expected = neighbors.KernelDensity(bandwidth=rule).fit(rows).bandwidth_
        assert KernelDensity(bandwidth=rule).fit(rows).bandwidth_ == pytest.approx(expected)
    assert KernelDensity(bandwidth="auto").fit(rows).bandwidth_ == gm.parzen(rows, rows).sigma


def test_samples_have_the_estimate_s_spread():
    drawn = KernelDensity(bandwidth=0.5).fit([[-1], [1]]).sample(20_000, random_state=0)
    assert drawn.shape == (20_000, 1)
    assert drawn.var() == pytest.approx(1.25, abs=0.03)


def test_grid_search_agrees_with_scikit_learn(clusters):
    def scores(density):
        grid = {"kerneldensity__bandwidth": [0.3, 0.6, 2.0]}
        search = GridSearchCV(make_pipeline(StandardScaler(), density), grid, cv=KFold(3))
        return search.fit(clusters[0]).cv_results_["mean_test_score"]

    np.testing.assert_allclose(scores(KernelDensity()), scores(neighbors.KernelDensity()), rtol=1e-6)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_graph_agrees_with_scikit_learn(rng, mode, metric):
    data, queries = rng.normal(size=(2, 60, 5))
    ours, theirs = (
        kind(n_neighbors=4, mode=mode, metric=metric).fit(data).transform(queries)
        for kind in (KNeighborsTransformer, neighbors.KNeighborsTransformer)
    )
    assert type(ours) is type(theirs)
    np.testing.assert_array_equal(ours.indices, theirs.indices)
    np.testing.assert_allclose(ours.toarray(), theirs.toarray(), atol=1e-12)


def test_graph_feeds_a_classifier_in_a_grid_search(clusters):
    steps = KNeighborsTransformer(), neighbors.KNeighborsClassifier(3, metric="precomputed")
    search = GridSearchCV(make_pipeline(*steps), {"kneighborstransformer__n_neighbors": [3, 6]}, cv=3)
    assert search.fit(*clusters).best_score_ == 1


def test_graph_feeds_tsne(clusters):
    rows, labels = clusters
    tsne = TSNE(metric="precomputed", init="random", perplexity=8, max_iter=300, random_state=0)
    points = make_pipeline(KNeighborsTransformer(n_neighbors=25), tsne).fit_transform(rows)
    assert np.mean(labels[naive.neighbors(points, None, 1)[1][:, 0]] == labels) > 0.95


@pytest.mark.parametrize(
    "estimator",
    [
        KernelDensity(bandwidth=0),
        KernelDensity(bandwidth="median"),
        KNeighborsTransformer(n_neighbors=0),
        KNeighborsTransformer(mode="weights"),
        KNeighborsTransformer(metric="manhattan"),
    ],
    ids=repr,
)
def test_fit_refuses_bad_parameters(estimator, clusters):
    with pytest.raises(gm.InputError, match="must be"):
        estimator.fit(clusters[0])
