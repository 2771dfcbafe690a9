"""scikit-learn estimators on fastgm's exact passes. They need the `sklearn` extra."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from fastgm.errors import one_of, positive_number, whole_number
from fastgm.metrics.neighbor_index import NeighborIndex
from fastgm.metrics.neighbors.parzen import parzen

try:
    from sklearn import get_config
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, DensityMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
except ImportError as error:
    raise ImportError(
        'fastgm.sklearn needs scikit-learn: run pip install ".[sklearn]" in the checkout'
    ) from error

__all__ = ["KNeighborsTransformer", "KernelDensity"]


class KernelDensity(DensityMixin, BaseEstimator):
    """A Gaussian kernel density estimate that stays accurate in any number of dimensions.

    bandwidth: the kernel's sigma; "auto" for the one with the best leave-one-out likelihood; or
        "scott" or "silverman", which as in scikit-learn take no account of the data's scale.

    After `fit`, `bandwidth_` is the sigma in use and `samples_` a copy of the rows.
    """

    def __init__(self, *, bandwidth: float | str = 1.0) -> None:
        self.bandwidth = bandwidth

    def fit(self, X: Any, y: Any = None) -> Self:
        samples = validate_data(self, X, copy=True, ensure_min_samples=2 if self.bandwidth == "auto" else 1)
        count, width = samples.shape
        if not isinstance(self.bandwidth, str):
            self.bandwidth_ = positive_number("bandwidth", self.bandwidth)
        elif one_of("bandwidth", self.bandwidth, ("auto", "scott", "silverman")) == "auto":
            self.bandwidth_ = parzen(samples, samples[:1]).sigma
        else:
            effective_count = count if self.bandwidth == "scott" else count * (width + 2) / 4
            self.bandwidth_ = effective_count ** (-1 / (width + 4))
        self.samples_ = samples
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log-density, in nats."""
        check_is_fitted(self)
        return parzen(self.samples_, validate_data(self, X, reset=False), sigma=self.bandwidth_).per_sample

    def score(self, X: Any, y: Any = None) -> float:
        """The total log-likelihood, as in scikit-learn; `fastgm.parzen` gives the mean."""
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Rows drawn from the estimate."""
        check_is_fitted(self)
        # For None, scikit-learn would draw on NumPy's global state.
        rng = np.random.RandomState() if random_state is None else check_random_state(random_state)
        picks = rng.randint(len(self.samples_), size=whole_number("n_samples", n_samples))
        return rng.normal(self.samples_[picks], self.bandwidth_)


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns rows into a sparse graph of their exact nearest neighbours among the fitted rows.

    mode: "distance" or "connectivity". As in scikit-learn, a fitted row is its own neighbour, so
        "distance" stores `n_neighbors + 1` entries a row, which estimators with
        `metric="precomputed"` expect.
    metric: "euclidean" or "cosine".

    After `fit`, `index_` is the `fastgm.NeighborIndex` of the rows.
    """

    def __init__(self, *, n_neighbors: int = 5, mode: str = "distance", metric: str = "euclidean") -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric

    def fit(self, X: Any, y: Any = None) -> Self:
        self._entries_per_row()
        self.index_ = NeighborIndex(validate_data(self, X), metric=self.metric)
        self.n_samples_fit_ = self._n_features_out = len(self.index_)
        return self

    def transform(self, X: Any) -> Any:
        """A CSR matrix of (rows of X, fitted rows), nearest first in each row."""
        check_is_fitted(self)
        k = self._entries_per_row()
        distances, indices = self.index_.query(validate_data(self, X, reset=False), k=k)
        values = distances.ravel() if self.mode == "distance" else np.ones(distances.size)
        as_array = get_config().get("sparse_interface") == "sparray"
        return (sparse.csr_array if as_array else sparse.csr_matrix)(
            (values, indices.ravel(), np.arange(0, indices.size + 1, k)), (len(indices), self.n_samples_fit_)
        )

    def _entries_per_row(self) -> int:
        with_self = one_of("mode", self.mode, ("distance", "connectivity")) == "distance"
        return whole_number("n_neighbors", self.n_neighbors) + with_self
