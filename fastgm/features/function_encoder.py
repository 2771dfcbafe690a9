"""The encoder that calls a function of the user's. Nothing is cached: a function may change unseen."""

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any, cast

import numpy as np
import xxhash

from fastgm.data import Rows
from fastgm.data.fingerprints import fingerprint_of
from fastgm.data.readers.objects import to_array
from fastgm.data.rows import is_real
from fastgm.engine.tasks.progress import progress_bar
from fastgm.engine.tasks.runner import run_tasks
from fastgm.errors import InputError
from fastgm.features.base import Encoder, EncoderState, Items, Kind, Recipe
from fastgm.features.contents import ContentItems
from fastgm.features.encoded_rows import EncodedRows, empty_features
from fastgm.features.feature_files import require_same_recipe
from fastgm.features.images import ImageArray, ImageItems
from fastgm.features.raw import RowItems
from fastgm.features.sources import open_items

BATCH_SIZE = 64
MOST_BATCH_BYTES = 1 << 27
# A run that has spent this long in the function looks for damaged files ahead, since nothing is cached.
CHECK_AFTER_SECONDS = 5.0
PROBE_TEXTS = ["A first sentence.", "And then a second, longer one."]


class ArrayItems(RowItems):
    """Rows of numbers that are not yet features."""

    kind = "arrays"

    @functools.cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return fingerprint_of(self.rows)


class FunctionEncoder(Encoder):
    """The function gets a list of strings, part of an array as it is stored, or uint8 (n, y, x, RGB).

    A PyTorch module gets those arrays as tensors on its own device, and is run for inference.
    """

    name = "function"

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function
        # One sample as the first set gave it, without its values: None for texts.
        self._sample: np.ndarray | None = None
        self._layout: str | None = None

    @property
    def kind(self) -> Kind:  # type: ignore[override]
        return "texts" if self._layout == "texts" else "images" if self._layout == "RGB images" else "arrays"

    @property
    def recipe(self) -> Recipe:
        named = self.function if hasattr(self.function, "__qualname__") else type(self.function)
        code = getattr(self.function, "__code__", None)
        # Every lambda has the same name. Nested code would show its address.
        parts = code and (
            code.co_code,
            code.co_names,
            [c for c in code.co_consts if not hasattr(c, "co_code")],
        )
        digest = {"code": xxhash.xxh3_64_hexdigest(repr(parts).encode())} if parts else {}
        return {"name": self.name, "function": named.__qualname__.rpartition("<locals>.")[2], **digest}

    def state(self) -> EncoderState:
        """With the function's answer to made-up samples, by which it is known again."""
        arrays = {}
        if self._sample is not None:
            noise = np.random.default_rng(0).random((2, *self._sample.shape))
            scale = 256 if self._sample.dtype == np.uint8 else 1
            arrays["probe"] = (noise * scale).astype(self._sample.dtype)
        arrays["answer"] = self._call(arrays.get("probe", PROBE_TEXTS), "a test batch")
        return EncoderState({"name": self.name, "layout": self._layout, "recipe": self.recipe}, arrays)

    @classmethod
    def restore(cls, state: EncoderState, function: Any) -> FunctionEncoder:
        if not callable(function):
            raise InputError("the reference was made with a function; pass the same one as features")
        encoder, expected = cls(function), state.arrays["answer"]
        encoder._layout = state.settings["layout"]
        encoder._sample = state.arrays["probe"][0] if "probe" in state.arrays else None
        answer = encoder._call(state.arrays.get("probe", PROBE_TEXTS), "a test batch")
        margin = 1e-3 * np.abs(np.nan_to_num(expected)).max()
        if answer.shape != expected.shape or not np.allclose(answer, expected, 0, margin, equal_nan=True):
            raise InputError("features is not the function that the reference was made with")
        return encoder

    def open(self, source: Any, name: str) -> Items:
        items = open_items(source, name, texts=self._layout == "texts")
        if isinstance(items, RowItems):
            if items.recipe:
                require_same_recipe(items.recipe, items.name, self.recipe, "this run uses")
                return items
            items = ArrayItems(items.name, items.rows)
        batch: Any = (
            None if items.kind == "texts" else np.asarray(_samples(items, np.arange(1)[: len(items)]))
        )
        if items.kind == "texts":
            layout = "texts"
        elif items.kind == "images" and batch.shape[3:] == (3,):
            layout = "RGB images"
        else:
            layout = f"{'bytes' if batch.dtype == np.uint8 else 'floats'} of shape {batch.shape[1:]}"
        if self._layout is None:
            self._layout, self._sample = layout, None if layout == "texts" else np.zeros_like(batch[0])
        if layout != self._layout:
            raise InputError(
                f"the function would get {layout} from {items.name}, but the real set has {self._layout}"
            )
        return items

    def check(self, items: Items) -> None:
        if isinstance(items, ContentItems):
            items.check(np.arange(len(items)))

    def encode(self, items: Items) -> Rows:
        if items.kind == "rows":
            return cast(RowItems, items).rows
        features, done, patience = np.empty((0, 0)), 0, CHECK_AFTER_SECONDS

        def encode_batch(batch: Any) -> None:
            nonlocal features, done, patience
            start = monotonic()
            values = self._call(batch, items.name)
            if not done:
                dtype = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
                features = empty_features(len(items), values.shape[1], dtype)
            if values.shape[1] != features.shape[1]:
                raise InputError(
                    f"the function gave {values.shape[1]} features for {items.locate(done)}, "
                    f"but {features.shape[1]} for {items.locate(0)}"
                )
            features[done : done + len(batch)] = values
            done, patience = done + len(batch), patience - (monotonic() - start)
            if patience < 0 and isinstance(items, ContentItems):
                patience = np.inf
                items.check(np.arange(done, len(items)))

        if isinstance(items, ImageItems) and not isinstance(items, ImageArray):
            _decode_ahead(items, encode_batch)
        else:
            with progress_bar(f"encoding {items.name}", len(items)) as advance:
                for rows in _spans(len(items), BATCH_SIZE):
                    encode_batch(_samples(items, rows))
                    advance(len(rows))
        return EncodedRows(items, features, self.recipe)

    def _call(self, batch: Any, name: str) -> np.ndarray:
        torch = sys.modules.get("torch")
        is_module = torch and isinstance(self.function, torch.nn.Module)
        answer = _run_module(self.function, batch) if is_module else self.function(batch)
        values = to_array(answer.cpu() if hasattr(answer, "cpu") else answer, "the function's result")
        if values.shape[:1] != (len(batch),) or not values.size or not is_real(values.dtype):
            raise InputError(
                f"the function must give a row of numbers for each sample, but for {len(batch)} of {name} "
                f"it gave {values.dtype} of shape {values.shape}"
            )
        return values.reshape(len(batch), -1)


def _run_module(module: Any, batch: Any) -> Any:
    """In evaluation mode: dropout would add noise, and batch normalisation would learn from the samples."""
    import torch

    tensors = list(itertools.chain(module.parameters(), module.buffers()))
    if not isinstance(batch, list):
        floats = (
            tensor.dtype for tensor in tensors if tensor.is_floating_point() and batch.dtype.kind == "f"
        )
        batch = torch.from_numpy(batch).to(tensors[0].device if tensors else "cpu", next(floats, None))
    modes = {part: part.training for part in module.modules()}
    try:
        with torch.no_grad():
            module.eval()
            return module(batch)
    finally:
        for part, training in modes.items():
            part.training = training


def _spans(count: int, step: int) -> Iterator[np.ndarray]:
    return (np.arange(start, min(start + step, count)) for start in range(0, count, step))


def _samples(items: Any, rows: np.ndarray) -> Any:
    """One array, or else a list of texts or of images of any sizes."""
    if isinstance(items, RowItems | ImageArray):
        block = items.rows.take(items.indices[rows] if isinstance(items, ImageArray) else rows)
        return np.require(block, requirements="W").reshape(len(rows), *items.rows.shape[1:])
    return items.texts(rows) if items.kind == "texts" else [np.asarray(items.load(row)) for row in rows]


def _decode_ahead(items: ImageItems, use: Callable[[np.ndarray], None]) -> None:
    """Call `use` on this thread with batches of one size, while other threads decode the next."""
    step, turn = items.decoding()
    waiting: list[np.ndarray] = []

    def decode(rows: np.ndarray) -> list[np.ndarray]:
        with turn:
            return _samples(items, rows)

    def flush() -> None:
        batch, waiting[:] = np.stack(waiting), []
        use(batch)

    def collect(_: np.ndarray, images: list[np.ndarray]) -> None:
        for image in images:
            is_full = len(waiting) >= min(BATCH_SIZE, MOST_BATCH_BYTES // image.nbytes)
            if waiting and (is_full or image.shape != waiting[0].shape):
                flush()
            waiting.append(image)

    run_tasks(
        decode,
        _spans(len(items), step),
        collect,
        label=f"encoding {items.name}",
        total=len(items),
        amount=len,
        task_bytes=3 * step * math.prod(items.picture_size),
        uses_blas=False,
    )
    flush()
