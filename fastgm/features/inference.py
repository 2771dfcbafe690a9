"""Runs a loaded network over items, a batch at a time, on the CPU's threads or on a GPU."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastgm.engine.tasks.progress import progress_bar
from fastgm.engine.tasks.runner import run_tasks
from fastgm.errors import InputError
from fastgm.features.contents import ContentItems
from fastgm.features.devices import full_float32
from fastgm.features.networks import Network

# Each thread runs a small batch of its own, which stays in its core's cache and never waits for another.
CPU_BATCH = {"images": 4, "texts": 1024}  # In images or tokens.
GPU_BATCH = {"images": 64, "texts": 16384}
TEXTS_TOKENIZED_AT_ONCE = 1024

Merge = Callable[[np.ndarray, np.ndarray], None]


class Inference:
    """A network on its device. `budget` is the size of a batch, which is halved whenever one does not fit."""

    def __init__(self, network: Network, device: Any, kind: str) -> None:
        self.network, self.device, self.takes_images = network, device, kind == "images"
        self.budget = self._full_budget = (CPU_BATCH if device.type == "cpu" else GPU_BATCH)[kind]
        # Rows whose features the GPU is still computing.
        self._pending: tuple[np.ndarray, Any] | None = None

    def run(self, items: ContentItems, rows: np.ndarray, merge: Merge) -> None:
        """Call `merge(rows, features)` for one batch after another."""
        import torch

        tokens = {} if self.takes_images else self._tokenized(items, rows)
        sizes = np.ones(len(items), int)
        sizes[list(tokens)] = list(map(len, tokens.values()))

        def prepare(batch: np.ndarray) -> list[Any]:
            torch.set_num_threads(1)
            if self.takes_images:
                return self.network.prepare(map(items.load, batch.tolist()))
            return [tokens.pop(row) for row in batch.tolist()]

        def encode(batch: np.ndarray) -> np.ndarray:
            return self._forward(prepare(batch)).numpy()

        # A GPU is driven by the calling thread alone, on its stream, while the others decode.
        launch = functools.partial(self._launch, items, sizes, merge)
        work: Any = (encode, merge) if self.device.type == "cpu" else (prepare, launch)
        threads, self._pending = torch.get_num_threads(), None
        try:
            with full_float32():
                run_tasks(
                    work[0],
                    _batches(rows, sizes, self.budget),
                    work[1],
                    label=f"encoding {items.name}",
                    total=sizes[rows].sum(),
                    amount=lambda batch: sizes[batch].sum(),
                    uses_blas=False,
                )
            if self._pending:
                merge(self._pending[0], self._pending[1].cpu().numpy())
        finally:
            torch.set_num_threads(threads)

    def _tokenized(self, items: ContentItems, rows: np.ndarray) -> dict[int, np.ndarray]:
        """All of them first: batched by their counts of characters, short texts would be a third padding."""
        tokens: dict[int, np.ndarray] = {}
        with progress_bar(f"tokenizing {items.name}", len(rows)) as advance:
            for start in range(0, len(rows), TEXTS_TOKENIZED_AT_ONCE):
                some = rows[start : start + TEXTS_TOKENIZED_AT_ONCE]
                tokens.update(zip(some.tolist(), self.network.prepare(items.texts(some) or ()), strict=True))
                advance(len(some))
        return tokens

    def _forward(self, inputs: list[Any]) -> Any:
        import torch

        # Rounding depends on the batch's shape, and a copy in another set must get the same bits.
        padding = inputs[:1] * (self.budget - len(inputs)) if self.takes_images else []
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            return self.network.forward(inputs + padding)[: len(inputs)].float()

    def _launch(
        self, items: ContentItems, sizes: np.ndarray, merge: Merge, rows: np.ndarray, inputs: list[Any]
    ) -> None:
        """Start these rows on the GPU, and merge the previous ones while it works."""
        import torch

        while len(rows):
            count = min(max(self.budget // sizes[rows[0]], 1), len(rows))
            finished = self._pending and (self._pending[0], self._pending[1].cpu().numpy())
            try:
                self._pending = rows[:count], self._forward(inputs[:count])
                rows, inputs = rows[count:], inputs[count:]
            except torch.OutOfMemoryError:
                if self.budget < 2 * sizes[rows[0]]:  # The batch held one item.
                    self.budget = self._full_budget
                    raise InputError(
                        f"{self.device} has too little free memory to encode even {items.locate(rows[0])} "
                        "alone; free some, or use another device"
                    ) from None
                self._pending, self.budget = None, self.budget // 2
            if finished:
                merge(*finished)


def _batches(rows: np.ndarray, sizes: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Longest first, so that a batch needs little padding and a lack of memory shows at once."""
    rows = rows[np.argsort(-sizes[rows], kind="stable")]
    while len(rows):
        count = max(budget // sizes[rows[0]], 1)
        yield rows[:count]
        rows = rows[count:]
