import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import gaussian_kde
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


@pytest.mark.parametrize("rule", ["scott", "silverman"])
@pytest.mark.parametrize("weighted", [False, True])
def test_bandwidth_rules_follow_the_data_s_scale_as_in_scipy(rng, rule, weighted):
    rows, weights = rng.normal(5, 0.01, (200, 3)), rng.random(200) if weighted else None
    theirs = gaussian_kde(rows.T, rule, weights)
    ours = KernelDensity(bandwidth=rule).fit(rows, sample_weight=weights)
    assert ours.bandwidth_**2 == pytest.approx(np.trace(theirs.covariance) / 3)
    ours.fit(rows[:, :1], sample_weight=weights)
    expected = gaussian_kde(rows[:, 0], rule, weights).logpdf(rows[:9, 1])
    np.testing.assert_allclose(ours.score_samples(rows[:9, 1:2]), expected, atol=1e-9)


def test_the_automatic_bandwidth_is_parzen_s_and_heeds_weights(clusters):
    rows, _ = clusters
    sigma = KernelDensity(bandwidth="auto").fit(rows).bandwidth_
    assert sigma == gm.parzen(rows, rows).sigma
    weights = np.repeat([1, 1e-9], len(rows))
    weighted = KernelDensity(bandwidth="auto").fit(np.vstack([rows, 50 * rows]), sample_weight=weights)
    assert weighted.bandwidth_ == pytest.approx(sigma, rel=0.02)


@pytest.mark.parametrize("size", [(60, 3), (3000, 40)])
def test_weighted_density(rng, size):
    samples, test = rng.normal(size=size), rng.normal(size=(300, size[1]))
    weights = rng.random(len(samples)) ** 20 * (np.arange(len(samples)) % 5 > 0)
    options = {"kernel": "gaussian", "metric": "minkowski", "metric_params": {"p": 2}, "rtol": 1e-3}
    model = KernelDensity(bandwidth=0.7, algorithm="ball_tree", **options).fit(samples, None, weights)
    terms = -cdist(test, samples, "sqeuclidean") / (2 * 0.49) - size[1] * np.log(2 * np.pi * 0.49) / 2
    expected = logsumexp(terms, b=weights / weights.sum(), axis=1)
    np.testing.assert_allclose(model.score_samples(test), expected, atol=1e-4)


def test_samples_follow_the_weights():
    model = KernelDensity(bandwidth=0.1).fit([[-1], [1], [9]], sample_weight=[1, 3, 0])
    assert model.sample(20_000, random_state=0).mean() == pytest.approx(0.5, abs=0.02)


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
@pytest.mark.parametrize("metric", ["minkowski", "sqeuclidean", "cosine"])
def test_graph_agrees_with_scikit_learn(rng, mode, metric):
    data, queries = rng.normal(size=(2, 60, 5))
    ours, theirs = (
        kind(n_neighbors=4, mode=mode, metric=metric).fit(data).transform(queries)
        for kind in (KNeighborsTransformer, neighbors.KNeighborsTransformer)
    )
    assert type(ours) is type(theirs)
    np.testing.assert_array_equal(ours.indices, theirs.indices)
    np.testing.assert_allclose(ours.toarray(), theirs.toarray(), atol=1e-12)


def test_takes_every_parameter_of_scikit_learn_s(rng):
    assert KernelDensity().get_params() == neighbors.KernelDensity().get_params()
    assert KNeighborsTransformer().get_params() == neighbors.KNeighborsTransformer().get_params()
    data, options = rng.normal(size=(40, 3)), {"algorithm": "kd_tree", "leaf_size": 5, "p": 2, "n_jobs": -1}
    ours, theirs = (
        kind(**options).fit(data) for kind in (KNeighborsTransformer, neighbors.KNeighborsTransformer)
    )
    np.testing.assert_allclose(ours.kneighbors(), theirs.kneighbors())
    np.testing.assert_array_equal(*(each.kneighbors_graph(data, 3).toarray() for each in (ours, theirs)))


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
        KNeighborsTransformer(p=1),
        KNeighborsTransformer(metric_params={"w": [1, 2, 3, 4, 5]}),
        KNeighborsTransformer(n_jobs=0),
        KernelDensity(kernel="tophat"),
        KernelDensity(metric="minkowski", metric_params={"p": 1}),
    ],
    ids=repr,
)
def test_fit_refuses_bad_parameters(estimator, clusters):
    with pytest.raises(gm.InputError, match="must be"):
        estimator.fit(clusters[0])
