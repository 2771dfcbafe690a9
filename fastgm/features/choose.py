"""From the `features` argument and the real set to an encoder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastgm.data.readers.image_sets import holds_images
from fastgm.data.readers.paths import find_files, is_path, is_paths
from fastgm.data.reading import listing
from fastgm.data.reference_files import is_reference_file
from fastgm.data.sampling import sample_indices
from fastgm.errors import InputError
from fastgm.features.base import Encoder, EncoderState, Kind, Recipe
from fastgm.features.catalogue import MODELS
from fastgm.features.feature_files import read_record
from fastgm.features.function_encoder import FunctionEncoder
from fastgm.features.images import holds_image_bytes, is_image_list
from fastgm.features.network_encoder import NetworkEncoder
from fastgm.features.raw import RawEncoder, RowItems
from fastgm.features.streams import rereadable as rereadable
from fastgm.features.tables import TableEncoder, is_named_table
from fastgm.features.texts import holds_texts, is_table_source, is_text_column

DEFAULTS = {"rows": "raw", "images": "dinov2-small", "texts": "minilm", "table": "table"}
NAMES = ("auto", "raw", "table", *MODELS)


def choose_encoder(
    real: Any, features: Any = "auto", *, device: str | None = None, weights: Any = None, columns: Any = None
) -> Encoder:
    """The encoder that `features` names, fitted on `real`, which has been through `rereadable`."""
    if not callable(features) and not (isinstance(features, str) and _is_name(features)):
        raise InputError(
            f"features must be {', '.join(NAMES)}, hf:NAME, hf:FOLDER or a function, not {features!r}"
        )
    if weights is not None and not (is_path(weights) and Path(weights).expanduser().exists()):
        raise InputError(f"weights must be an existing file or folder, not {weights!r}")
    recipe = record.recipe if (record := read_record(real)) else None
    if features == "auto" and recipe:
        return _for_recipe(recipe, device, weights)
    if features == "auto":
        features = "table" if columns is not None else DEFAULTS[_kind_of(real)]
    if weights is not None and features not in MODELS:
        raise InputError(f"weights is for a named network ({listing(MODELS)}), not for features={features!r}")
    if columns is not None and features != "table":
        raise InputError(f"columns is for tables, not for features={features!r}")
    if callable(features):
        return FunctionEncoder(features)
    if features == "raw":
        return RawEncoder()
    if features == "table":
        return TableEncoder.fit(real, columns)
    # Only a model of the user's own may take either images or texts.
    kind: Any = None if features in MODELS else (recipe or {}).get("input") or _kind_of(real)
    kind = {"rows": None, "table": "texts"}.get(kind, kind)
    return NetworkEncoder(features, device=device, weights=weights, kind=kind)


def restore_encoder(
    state: EncoderState, *, features: Any = None, device: str | None = None, weights: Any = None
) -> Encoder:
    """The encoder that gave `state`. One that called a function needs it again, as `features`."""
    name, recipe = state.settings["name"], state.settings.get("recipe")
    if name == "raw":
        return RawEncoder(recipe)
    if name == "table":
        return TableEncoder.restore(state)
    if name == "function":
        return FunctionEncoder.restore(state, features)
    if name != "hf" and not _is_name(name):
        raise InputError(f"the reference was made with features {name!r}, which this fastgm does not have")
    if recipe and recipe["name"] == "hf" and str(features).startswith("hf:"):
        return NetworkEncoder(features, device=device, recipe=recipe)  # The model's folder has moved.
    return NetworkEncoder(name, device=device, weights=weights or state.settings["weights"], recipe=recipe)


def fits_state(features: Any, settings: Mapping[str, Any]) -> bool:
    """Whether `features` can stand for a saved encoder. Local models and functions are checked later."""
    if callable(features):
        return settings["name"] == "function"
    is_local = settings.get("recipe") and settings["recipe"]["name"] == "hf"
    return features in ("auto", settings["name"]) or bool(is_local and str(features).startswith("hf:"))


def _is_name(features: str) -> bool:
    return features in NAMES or (features.startswith("hf:") and len(features) > 3)


def _for_recipe(recipe: Recipe, device: str | None, weights: Any) -> Encoder:
    """The encoder of a file of features, so that other sets can be encoded alike."""
    name = recipe["name"]
    if name in MODELS or name == "hf" or name.startswith("hf:"):
        return NetworkEncoder(name, device=device, weights=weights, recipe=recipe)
    return RawEncoder(None if name == "raw" else recipe)


def _kind_of(real: Any) -> Kind:
    """What the real set holds, without reading more of it than that takes."""
    if is_reference_file(real):
        return "rows"
    if is_table_source(real):
        if is_named_table(real):
            return "table"
        is_txt = is_paths(real) and find_files(real)[0][0].suffix.lower() == ".txt"
        if is_txt:
            return "texts" if holds_texts(real) else "rows"
        return "texts" if is_text_column(real, "real") else "rows"
    if holds_texts(real):
        return "texts"
    if is_image_list(real) or holds_images(real):
        return "images"
    if not len(items := RowItems.open(real, "real")) or not holds_image_bytes(items.rows):
        return "rows"
    # Booleans and masks of 0 and 1 would all look black.
    return "images" if items.rows.take(sample_indices(len(items), 64)).max() > 1 else "rows"
