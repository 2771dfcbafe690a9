"""An MMD² estimate."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgm.errors import InputError
from fastgm.kernels import BandwidthKernel, Kernel
from fastgm.metrics.mmd.running_mean import RunningMean
from fastgm.results import Estimate, Influence, jsonable


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MMD(Estimate):
    """An estimate of MMD², with its standard error.

    Attributes
    ----------
    value, stderr : float
        For the sum of the kernel's bandwidths.
    per_sigma, per_sigma_stderr : ndarray
        For each bandwidth.
    kernel, sigma
        The kernel used and its bandwidth, with any median filled in.

    Examples
    --------
    >>> import fastgm as gm
    >>> found = gm.mmd2([0, 0], [2, 2], kernel=gm.Gaussian([1, 2]))
    >>> found.sigma, found.per_sigma.round(2).tolist()
    ((1.0, 2.0), [1.73, 0.79])
    """

    per_sigma: np.ndarray
    per_sigma_stderr: np.ndarray
    # If the error is the spread of a few independent blocks, their number.
    _blocks: int | None = None

    def confidence_interval(self, level: float = 0.95) -> tuple[float, float]:
        """The normal interval around the value, or Student's for the block estimator."""
        interval = super().confidence_interval(level)
        if self._blocks is None:
            return interval
        from scipy.special import stdtrit

        half_width = float(stdtrit(self._blocks - 1, (1 + level) / 2) * self.stderr)
        return self.value - half_width, self.value + half_width

    @property
    def kernel(self) -> Kernel:
        """The kernel used, with its bandwidth filled in."""
        return self.settings["kernel"]

    @property
    def sigma(self) -> Any:
        return self.kernel.sigma if isinstance(self.kernel, BandwidthKernel) else None

    def to_dict(self) -> dict[str, Any]:
        each = {"per_sigma": self.per_sigma, "per_sigma_stderr": self.per_sigma_stderr}
        return super().to_dict() | (jsonable(each) if len(self.per_sigma) > 1 else {})


def mmd_result(
    values: np.ndarray,
    variances: np.ndarray,
    kernel: Kernel,
    influence: Influence | None = None,
    **settings: Any,
) -> MMD:
    """From one entry for each bandwidth, followed by one for their sum where there are several."""
    require_finite(values, kernel)
    errors, each = np.sqrt(variances), slice(max(len(values) - 1, 1))
    # A bandwidth so narrow that all its values are 0 says nothing, which 0 ± 0 would hide.
    errors[(values == 0) & (errors == 0) & (errors[-1] > 0)] = np.nan
    return MMD(
        name="MMD²",
        value=float(values[-1]),
        stderr=float(errors[-1]) if math.isfinite(errors[-1]) else None,
        _influence=influence,
        per_sigma=values[each],
        per_sigma_stderr=errors[each],
        settings={"kernel": kernel, **settings},
    )


def mean_of_terms(terms: RunningMean, kernel: Kernel, **settings: Any) -> MMD:
    result = mmd_result(terms.mean, terms.variance, kernel, **settings)
    return replace(result, _blocks=terms.count) if settings["estimator"] == "block" else result


def require_finite(values: np.ndarray, kernel: Kernel) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"the values of {kernel} overflow float64 or are undefined on this data; rescale it")
