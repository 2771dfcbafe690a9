"""The encoder that runs a pretrained network, on whatever the cache does not hold."""

import functools
import importlib.util
import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from fastgm.data import ArrayRows, Rows, stored_moments
from fastgm.data.readers.decoded import rows_per_block
from fastgm.data.readers.paths import is_path, note_files, split_selector
from fastgm.data.reading import reading
from fastgm.data.sampling import sample_indices
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.products import matrix_product
from fastgm.errors import InputError
from fastgm.features.base import Encoder, EncoderState, Items, Kind, Recipe
from fastgm.features.cache import FeatureCache
from fastgm.features.catalogue import EXTRAS, MODELS, Model, encoders_of_width
from fastgm.features.contents import ContentItems
from fastgm.features.devices import usable_device
from fastgm.features.encoded_rows import EncodedRows, empty_features
from fastgm.features.feature_files import require_same_recipe
from fastgm.features.inference import Inference, Merge
from fastgm.features.networks.weights import download, weights_hash
from fastgm.features.own_models import describe_model
from fastgm.features.raw import RowItems
from fastgm.features.sources import open_items
from fastgm.metrics.moments.accumulator import given_moments
from fastgm.simd.processor import enabled_features

# For a first estimate: billions of operations a second, on a core or a GPU.
CORE_SPEED, BFLOAT16_CORE_SPEED, GPU_SPEED = 80, 250, 10_000
LOADING_SECONDS, ESTIMATE_ITEMS = 3.0, 200
IMAGE_ARRAYS = (
    "uint8 images from 0 to 255, as (n, height, width) or with 1, 3 or 4 channels; "
    "convert them as you would to save them"
)


class NetworkEncoder(Encoder):
    """Nothing is downloaded or imported until some item has to be encoded.

    `name` is one in the catalogue, "hf:NAME" or "hf:FOLDER". `kind` is what the real set holds, if known.
    `recipe` is that of features made earlier, which any new ones must match.
    """

    def __init__(
        self,
        name: str,
        *,
        device: str | None = None,
        weights: str | os.PathLike[str] | None = None,
        kind: Kind | None = None,
        recipe: Recipe | None = None,
    ) -> None:
        self.name, self.device = name, "cpu" if device is None else str(device)
        self._device_type = self.device.partition(":")[0]
        self._real_kind, self._stored_recipe = kind, recipe
        self._weights = None if weights is None else Path(weights).expanduser().absolute()
        if name.startswith("hf:") and os.path.isdir(folder := os.path.expanduser(name[3:])):  # noqa: PTH111, PTH112
            self._weights = Path(folder).absolute()
        self._loaded: dict[bool, Inference] = {}
        self._measured_speed: float | None = None

    @property
    def recipe(self) -> Recipe:
        return self._stored_recipe or self._own_recipe

    def state(self) -> EncoderState:
        weights = self._weights and str(self._weights)
        return EncoderState({"name": self.name, "weights": weights, "recipe": self.recipe}, {})

    def open(self, source: Any, name: str) -> Items:
        items = open_items(
            source,
            name,
            texts=self.kind == "texts",
            width=MODELS[self.name].width if self.name in MODELS else None,
        )
        if isinstance(items, RowItems):
            return self._as_features(items)
        if items.kind != self._model.kind:
            raise InputError(f"{items.name} holds {items.kind}, but {self.name} encodes {self._model.kind}")
        _require_extra(self._model.extra, f"{items.name} holds {items.kind}, and encoding them")
        if self._own_recipe != self.recipe:
            raise InputError(
                f"the real set's features were made with {self.recipe}, but {items.name} would be encoded "
                f"with {self._own_recipe}; pass the same features and weights"
            )
        # A wrong name is refused before any file is read. A cached run is spared the import of PyTorch.
        if self.device != "cpu" and not self._cache().exists:
            usable_device(self.device)
        if moments := _moments_beside_images(source):
            if self.name == "inception":
                items.moments = given_moments(*moments, f"{items.name}:mu")
            else:
                items.notes += (f"The moments stored in {items.name} are used only with features inception.",)
        return items

    def check(self, items: Items) -> None:
        # A GPU encodes about as fast as files can be checked, and what it has encoded is cached.
        if isinstance(items, ContentItems) and self._device_type == "cpu":
            items.check(np.flatnonzero(~self._are_cached(items)))

    def seconds(self, items: Items) -> float:
        if not isinstance(items, ContentItems):
            return 0.0
        sample = items.select(sample_indices(len(items), ESTIMATE_ITEMS))
        size = self._sizes(sample)[~self._are_cached(sample)].sum() * len(items) / max(len(sample), 1)
        core_speed = BFLOAT16_CORE_SPEED if self._uses_bfloat16 else CORE_SPEED
        speed = core_speed * settings.current().thread_count if self._device_type == "cpu" else GPU_SPEED
        loading = LOADING_SECONDS if size and not self._loaded else 0.0
        return loading + float(size) / (self._measured_speed or speed / self._model.cost)

    def encode(self, items: Items) -> Rows:
        if isinstance(items, RowItems):
            return items.rows
        assert isinstance(items, ContentItems)
        keys = items.keys()
        is_done = np.zeros(len(items), bool)
        features: Any = None

        def keep(rows: Any, values: np.ndarray) -> None:
            nonlocal features
            if features is None:
                features = empty_features(len(items), values.shape[-1])
            features[rows], is_done[rows] = values, True

        with self._cache() as cache:
            for rows, values in cache.find(keys):
                keep(rows, values)
            # Equal items are encoded once, so copies have equal features in every bit.
            missing = np.flatnonzero(~is_done)
            _, firsts, groups = np.unique(keys[missing], return_index=True, return_inverse=True)
            originals = missing[firsts[groups]]

            def merge(rows: np.ndarray, values: np.ndarray) -> None:
                if not (is_finite := np.isfinite(values).all(axis=1)).all():
                    raise InputError(
                        f"{self.name} gave NaN or infinity for {items.locate(rows[is_finite.argmin()])}"
                    )
                keep(rows, values)
                cache.add(keys[rows], values)

            if len(distinct := missing[originals == missing]):
                if self._device_type == "cpu":
                    items.check(distinct)
                self._run(items, distinct, merge)
        for row, original in np.column_stack([missing, originals])[originals != missing].tolist():
            features[row] = features[original]
        return EncodedRows(items, features, self.recipe)

    def logits(self, features: Rows) -> Rows | None:
        if self.name != "inception":
            return None
        try:
            classifier = self._inference().network.classifier if self._own_recipe == self.recipe else None
        except InputError:  # Features made elsewhere, by a network that cannot be loaded here.
            return None
        if classifier is None:
            return None
        logits, step = empty_features(len(features), classifier.shape[1]), rows_per_block(features.shape)
        for start in range(0, len(features), step):
            block = features.read_float64(start, min(start + step, len(features)))
            logits[start : start + step] = matrix_product(block, classifier.astype(np.float64))
        return ArrayRows(features.name, logits)

    @property
    def kind(self) -> Kind:  # type: ignore[override]
        known = self._stored_recipe and self._stored_recipe.get("input")
        return known or self._model.kind

    @functools.cached_property
    def _model(self) -> Model:
        if self.name in MODELS:
            return MODELS[self.name]
        _require_extra("text" if self._real_kind == "texts" else "images", self.name)
        if self._weights is None and self.name == "hf":
            raise InputError('the real set was encoded by a local model; name it, as in features="hf:FOLDER"')
        with self._loading():
            folder = self._weights or download(self.name[3:])
        return describe_model(folder, self._real_kind or (self._stored_recipe or {}).get("input"))

    @functools.cached_property
    def _own_recipe(self) -> Recipe:
        recipe: Recipe = {"name": self.name, "version": self._model.version}
        if self._weights:
            with self._loading():
                recipe["weights"] = weights_hash(self._weights)
            note_files(str(self._weights), [self._weights])
        if self._model.folder:
            # A local model is known by its content, wherever it lies.
            recipe |= {"name": "hf"} if self._weights else {"revision": self._model.folder.name}
            recipe["input"] = self._model.kind
        return recipe

    @property
    def _uses_bfloat16(self) -> bool:
        is_allowed = self._model.allows_bfloat16 and settings.current().precision == "auto"
        # Without these instructions it is slower than float32.
        return is_allowed and self._device_type == "cpu" and "avx512bf16" in enabled_features()

    def _cache(self) -> FeatureCache:
        return FeatureCache({**self.recipe, "bfloat16": self._uses_bfloat16, "device": self._device_type})

    def _are_cached(self, items: ContentItems) -> np.ndarray:
        with self._cache() as cache:
            return cache.holds(items.keys())

    def _sizes(self, items: ContentItems) -> np.ndarray:
        return np.minimum(items.sizes(), self._model.most_tokens)

    def _as_features(self, items: RowItems) -> RowItems:
        """Rows or moments that were encoded earlier."""
        if items.recipe:
            require_same_recipe(items.recipe, items.name, self.recipe, "this run uses")
            return items
        if len(items) and (len(items.rows.shape) > 2 or items.rows.dtype == np.uint8):
            raise InputError(
                f"{items.name} has {items.rows.dtype} samples of shape {items.rows.shape[1:]}, "
                f"but {self.name} takes {IMAGE_ARRAYS if self.kind == 'images' else 'texts'}"
            )
        if self._model.width not in (None, items.width):
            raise InputError(
                f"{items.name} holds neither {self.kind} nor {self.name} features: it has {items.width:,} "
                f"columns, not {self._model.width:,}{encoders_of_width(items.width, self.kind)}"
            )
        items.notes += (
            f"{items.name} does not say how it was encoded, and is taken as {self.name} features.",
        )
        return items

    def _inference(self) -> Inference:
        if (bfloat16 := self._uses_bfloat16) not in self._loaded:
            model = self._model
            _require_extra(model.extra, self.name)
            with self._loading():
                import torch

                device = usable_device(self.device)
                place = model.folder or self._weights or (model.repository and download(model.repository))
                try:
                    network = model.load(place, device, bfloat16)
                except torch.OutOfMemoryError:
                    raise InputError(f"{device} has too little free memory to hold {self.name}") from None
                # The cache would keep the new weights' features under the old weights' recipe.
                if self._weights and weights_hash(self._weights) != self._own_recipe["weights"]:
                    raise InputError(f"{self._weights} has changed since the real set was encoded")
                self._loaded[bfloat16] = Inference(network, device, model.kind)
        return self._loaded[bfloat16]

    def _loading(self) -> AbstractContextManager[None]:
        if self._weights:
            return reading(f"{self.name} from {self._weights}", verb="load")
        local = "a local copy with --weights" if self.name in MODELS else "a local folder as hf:FOLDER"
        return reading(self.name, verb="load", advice=f"; without a network, give {local}")

    def _run(self, items: ContentItems, rows: np.ndarray, merge: Merge) -> None:
        inference = self._inference()
        start = monotonic()
        inference.run(items, rows, merge)
        if (elapsed := monotonic() - start) > LOADING_SECONDS:
            self._measured_speed = self._sizes(items)[rows].sum() / elapsed


def _moments_beside_images(source: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Those of an ADM reference."""
    if is_path(source) and (location := split_selector(os.fsdecode(source))[0]).lower().endswith(".npz"):
        return stored_moments(f"{location}:mu") if os.path.isfile(location) else None  # noqa: PTH113
    return None


def _require_extra(extra: str, what: str) -> None:
    for module in EXTRAS[extra]:
        with suppress(ImportError, ValueError):
            if importlib.util.find_spec(module):
                continue
        raw = ', or score the pixels as they are with --features raw (features="raw")' * (extra != "text")
        raise InputError(f'{what} needs {module}: run pip install ".[{extra}]" in the checkout{raw}')
