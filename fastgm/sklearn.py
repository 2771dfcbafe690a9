"""scikit-learn estimators on fastgm's exact passes. They need the `sklearn` extra."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
from scipy import sparse

from fastgm.engine.tasks.settings import available_cores, config
from fastgm.errors import InputError, one_of, positive_number, whole_number
from fastgm.metrics.neighbor_index import NeighborIndex
from fastgm.metrics.neighbors.nearest import nearest_neighbors
from fastgm.metrics.neighbors.parzen import parzen
from fastgm.metrics.vectors import probabilities

try:
    from sklearn import get_config
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, DensityMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
except ImportError as error:
    raise ImportError(
        'fastgm.sklearn needs scikit-learn: run pip install ".[sklearn]" in the checkout'
    ) from error

__all__ = ["KNeighborsTransformer", "KernelDensity"]

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")
EUCLIDEAN = ("euclidean", "l2", "minkowski", "p")
# For "auto" with weights, rows are repeated in proportion to them, to this many times their number.
WEIGHTED_REPEATS = 4


class KernelDensity(DensityMixin, BaseEstimator):
    """A Gaussian kernel density estimate that stays accurate in any number of dimensions.

    The density is Σ w_j N(x; s_j, sigma² I), with weights that add up to 1.

    Parameters
    ----------
    bandwidth : float or {"auto", "scott", "silverman"}
        sigma, or a rule for it. "auto" maximises the leave-one-out likelihood. The other two are SciPy's
        factors times the root of the features' mean variance; scikit-learn's ignore the data's scale.
    kernel : {"gaussian"}
    metric : {"euclidean", "l2", "minkowski"}
    metric_params : dict, optional
        Only ``{"p": 2}``.
    algorithm, atol, rtol, breadth_first, leaf_size
        Accepted as in scikit-learn. They tune its trees, and have no effect here.

    Attributes
    ----------
    bandwidth_ : float
        The sigma in use.
    samples_, weights_ : ndarray
        A copy of the rows of positive weight, and their weights, or None if those are equal.

    Examples
    --------
    >>> from fastgm.sklearn import KernelDensity
    >>> density = KernelDensity(kernel="gaussian", bandwidth=1.0).fit([[0.0], [9.0]], sample_weight=[1, 3])
    >>> density.score_samples([[0.0]]).round(3)
    array([-2.305])
    """

    def __init__(
        self,
        *,
        bandwidth: float | str = 1.0,
        algorithm: str = "auto",
        kernel: str = "gaussian",
        metric: str = "euclidean",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: Mapping[str, Any] | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.algorithm = algorithm
        self.kernel = kernel
        self.metric = metric
        self.atol = atol
        self.rtol = rtol
        self.breadth_first = breadth_first
        self.leaf_size = leaf_size
        self.metric_params = metric_params

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Keep the rows of `X`, each with its `sample_weight`, and choose the bandwidth. `y` is ignored."""
        one_of("kernel", self.kernel, ("gaussian",))
        _check_search(self, EUCLIDEAN)
        fewest = 2 if isinstance(self.bandwidth, str) else 1
        samples, weights = validate_data(self, X, copy=True, ensure_min_samples=fewest), None
        if sample_weight is not None:
            weights = probabilities("sample_weight", sample_weight)
            if weights.shape == (len(samples),):
                samples, weights = samples[weights > 0], weights[weights > 0]
            elif not np.isscalar(sample_weight):
                raise InputError(f"sample_weight must be of shape ({len(samples)},), not {weights.shape}")
            weights = weights if np.ptp(weights) else None
        self.bandwidth_ = _chosen_bandwidth(self.bandwidth, samples, weights)
        self.samples_, self.weights_ = samples, weights
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log-density, in nats."""
        check_is_fitted(self)
        points, sigma = validate_data(self, X, reset=False), self.bandwidth_
        if self.weights_ is None:
            return parzen(self.samples_, points, sigma=sigma).per_sample
        # A sample lifted to height h in one more dimension has its kernel multiplied by exp(-h² / 2 sigma²).
        largest = self.weights_.max()
        lifted = np.column_stack([self.samples_, sigma * np.sqrt(-2 * np.log(self.weights_ / largest))])
        found = parzen(lifted, np.column_stack([points, np.zeros(len(points))]), sigma=sigma).per_sample
        return found + math.log(len(lifted) * largest * sigma * math.sqrt(2 * math.pi))

    def score(self, X: Any, y: Any = None) -> float:
        """The total log-likelihood, as in scikit-learn; `fastgm.parzen` gives the mean."""
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """`n_samples` rows drawn from the estimate."""
        check_is_fitted(self)
        # For None, scikit-learn would draw on NumPy's global state.
        rng = np.random.RandomState() if random_state is None else check_random_state(random_state)
        picks = rng.choice(len(self.samples_), whole_number("n_samples", n_samples), p=self.weights_)
        return rng.normal(self.samples_[picks], self.bandwidth_)


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns rows into a sparse graph of their exact nearest neighbours among the fitted rows.

    Parameters
    ----------
    mode : {"distance", "connectivity"}
        As in scikit-learn, a fitted row is its own neighbour, so "distance" stores `n_neighbors + 1`
        entries a row, which estimators with ``metric="precomputed"`` expect.
    n_neighbors : int
    metric : {"minkowski", "euclidean", "l2", "sqeuclidean", "cosine"}
    p, metric_params
        Minkowski's power must be 2.
    n_jobs : int, optional
        Threads; -1 is all cores and -2 all but one. By default, those of `fastgm.config`.
    algorithm, leaf_size
        Accepted as in scikit-learn. They choose among exact searches, and have no effect here.

    Attributes
    ----------
    index_ : fastgm.NeighborIndex

    Examples
    --------
    >>> from fastgm.sklearn import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1, p=2).fit_transform([[0.0], [1.0], [3.0]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 2., 0.]])
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of `X`. `y` is ignored."""
        self._entries_per_row()
        _check_search(self, (*EUCLIDEAN, "sqeuclidean", "cosine"), self.p)
        self.effective_metric_ = "euclidean" if self.metric in EUCLIDEAN else self.metric
        self._fit_X = validate_data(self, X)
        with self._threads():
            self.index_ = NeighborIndex(
                self._fit_X, metric="cosine" if self.metric == "cosine" else "euclidean"
            )
        self.n_samples_fit_ = self._n_features_out = len(self.index_)
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """(distances, indices), nearest first. Without `X`, of each fitted row among the others."""
        check_is_fitted(self)
        k = whole_number("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors)
        with self._threads():
            if X is None:
                distances, indices = nearest_neighbors(self._fit_X, k=k, metric=self.index_.metric)
            else:
                distances, indices = self.index_.query(validate_data(self, X, reset=False), k=k)
        if self.effective_metric_ == "sqeuclidean":
            distances = np.square(distances)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a CSR matrix of (queries, fitted rows), which holds ones or distances."""
        one_of("mode", mode, ("distance", "connectivity"))
        distances, indices = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(distances.size)
        starts = np.arange(0, indices.size + 1, indices.shape[1])
        as_array = get_config().get("sparse_interface") == "sparray"
        return (sparse.csr_array if as_array else sparse.csr_matrix)(
            (values, indices.ravel(), starts), (len(indices), self.n_samples_fit_)
        )

    def transform(self, X: Any) -> Any:
        """A CSR matrix of (rows of X, fitted rows), nearest first in each row."""
        return self.kneighbors_graph(X, self._entries_per_row(), self.mode)

    def _entries_per_row(self) -> int:
        with_self = one_of("mode", self.mode, ("distance", "connectivity")) == "distance"
        return whole_number("n_neighbors", self.n_neighbors) + with_self

    def _threads(self) -> AbstractContextManager[Any]:
        if self.n_jobs is not None and self.n_jobs < 0:
            return config(threads=max(available_cores() + 1 + self.n_jobs, 1))
        return config(threads=None if self.n_jobs is None else whole_number("n_jobs", self.n_jobs))


def _check_search(estimator: Any, metrics: tuple[str, ...], p: float = 2) -> None:
    """Refuse whatever would make scikit-learn measure another distance."""
    one_of("algorithm", estimator.algorithm, ALGORITHMS)
    one_of("metric", estimator.metric, metrics)
    given = {name: value for name, value in (estimator.metric_params or {}).items() if value is not None}
    if (power := given.pop("p", p)) != 2 and estimator.metric in ("minkowski", "p"):
        raise InputError(f"p must be 2, the Euclidean distance, not {power!r}")
    if given:
        raise InputError(f"metric_params must be empty or give p, not {sorted(given)}")


def _chosen_bandwidth(rule: float | str, samples: np.ndarray, weights: np.ndarray | None) -> float:
    if not isinstance(rule, str):
        return positive_number("bandwidth", rule)
    count, width = samples.shape
    if one_of("bandwidth", rule, ("auto", "scott", "silverman")) == "auto":
        if weights is not None:
            ends = np.rint(np.cumsum(weights) * WEIGHTED_REPEATS * count).astype(int)
            samples = samples.repeat(np.diff(ends, prepend=0), axis=0)
        return parzen(samples, samples[:1]).sigma
    weights = np.full(count, 1 / count) if weights is None else weights
    effective_count = 1 / np.square(weights).sum()
    deviations = samples - np.average(samples, axis=0, weights=weights)
    if not np.ptp(samples.astype(np.float64), axis=0).any():
        raise InputError(f"bandwidth={rule!r} needs rows that differ; give a number")
    variance = np.average(np.square(deviations), axis=0, weights=weights).mean() / (1 - 1 / effective_count)
    factor = (effective_count * (1 if rule == "scott" else (width + 2) / 4)) ** (-1 / (width + 4))
    return float(factor * math.sqrt(variance))
