"""`Evaluator` as a torchmetrics metric, for training loops. It needs the `torchmetrics` extra."""

from typing import Any

import numpy as np

from fastgm.data import ArrayRows, Samples
from fastgm.data.matching import matched
from fastgm.errors import InputError
from fastgm.evaluation.evaluator import Evaluator
from fastgm.features.streams import is_empty

try:
    import torch
    from torchmetrics import Metric
    from torchmetrics.utilities import dim_zero_cat
except ImportError as error:
    raise ImportError(
        'fastgm.torchmetrics needs torchmetrics: run pip install ".[torchmetrics]" in the checkout'
    ) from error

__all__ = ["EvaluatorMetric"]

METRIC_OPTIONS = (
    "compute_on_cpu",
    "compute_with_cache",
    "dist_sync_fn",
    "distributed_available_fn",
    "process_group",
    "sync_on_compute",
)


class EvaluatorMetric(Metric):
    """Scores the batches of every process, together, against one fixed real set.

    Each batch is encoded at once, and its features are the metric's state. `reset` drops them and keeps
    the work on the real set.

    Parameters
    ----------
    real : samples, Reference or Evaluator
        The whole real set, the same in every process.
    **options
        Those of `fastgm.Evaluator`, and those of `torchmetrics.Metric`, such as `process_group`.

    Attributes
    ----------
    report : Report or None
        The whole of the latest result, with its standard errors and findings.

    Examples
    --------
    >>> import torch
    >>> from fastgm.torchmetrics import EvaluatorMetric
    >>> real = torch.arange(100.0).reshape(50, 2)
    >>> metric = EvaluatorMetric(real, metrics="frechet")
    >>> for batch in (real + 1).split(16):
    ...     metric.update(batch)
    >>> round(metric.compute()["frechet"].item(), 6)
    2.0
    """

    is_differentiable, full_state_update = False, False
    features: list[torch.Tensor]

    def __init__(self, real: Samples | Evaluator, **options: Any) -> None:
        super().__init__(**{name: options.pop(name) for name in METRIC_OPTIONS if name in options})
        if isinstance(real, Evaluator) and options:
            raise InputError(f"give {', '.join(options)} to the Evaluator, which has its own options")
        self.evaluator = real if isinstance(real, Evaluator) else Evaluator(real, **options)
        self.report: Any = None
        self.add_state("features", default=[], dist_reduce_fx="cat")
        self.reset()

    def update(self, batch: Samples, real: bool = False) -> None:
        """Add generated samples, from any device.

        A batch marked `real=True` is skipped, since the real set is fixed. The metric can therefore share
        a collection with those that take both kinds, such as `FrechetInceptionDistance`.
        """
        if not isinstance(real, bool | np.bool_):
            raise InputError(
                f"real must be True or False, not a {type(real).__name__}; pass the samples alone"
            )
        if real or is_empty(batch):
            return
        rows = matched([self.evaluator.side.real.layout, self.evaluator.encode(batch)])[1]
        self._append(rows.read_float64(0, len(rows)))

    def forward(self, batch: Samples, real: bool = False) -> dict[str, torch.Tensor]:
        """`update`, with no scores: those of one batch would be slow, and biased beyond use."""
        # A collection may have given one list to several metrics, and now calls each of them.
        self.features = list(self.features)
        self.update(batch, real)
        return {}

    def compute(self) -> dict[str, torch.Tensor]:
        """Each score by name. Every process must call it, and gets the same."""
        values, like = dim_zero_cat(self.features).cpu().numpy(), self.evaluator.side.real.layout
        if not len(values):
            raise InputError("no samples have been added; call update first")
        rows = ArrayRows("generated", values.reshape(-1, *like.shape[1:]))
        rows.columns = like.columns
        self.report = self.evaluator.score(rows)
        scores = self.report.scalars().items()
        return {
            name: torch.tensor(value, dtype=self._feature_dtype, device=self.device) for name, value in scores
        }

    def reset(self) -> None:
        """Forget the batches."""
        super().reset()
        # Gathering needs one dtype from every process, even one that got no batch.
        self._append(np.empty(0))

    @property
    def _feature_dtype(self) -> torch.dtype:
        return torch.float64 if self.evaluator.side.real.layout.dtype == np.float64 else torch.float32

    def _append(self, block: np.ndarray) -> None:
        self.features.append(torch.from_numpy(block.reshape(-1)).to(self.device, self._feature_dtype))
