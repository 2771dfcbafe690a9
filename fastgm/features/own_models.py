"""A `transformers` model of the user's choice, described from its files as the catalogue's are by hand."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from fastgm.data.reading import reading
from fastgm.errors import InputError
from fastgm.features.base import Kind
from fastgm.features.catalogue import Model
from fastgm.features.networks.language import load_language_model
from fastgm.features.networks.vision import load_vision_model
from fastgm.features.networks.weights import weights_in

MOST_TOKENS, TOKENS_OF_AN_IMAGE = 1024, 257
POOLINGS = {"mean": "mean", "cls": "first", "lasttoken": "last"}


def describe_model(folder: Path, kind: Kind | None) -> Model:
    """`kind` is what the real set holds, if that is known. It decides only for a model that takes both."""
    with reading(str(folder)):
        config = json.loads((folder / "config.json").read_text("utf-8"))
        # Two operations for each parameter of four bytes.
        cost = sum(file.stat().st_size for file in weights_in(folder)) / 2e9
        takes_images = any(
            (folder / f"{name}_config.json").exists() for name in ("preprocessor", "processor")
        )
        if takes_images and not (kind == "texts" and "text_config" in config):
            return Model(
                "images", load_vision_model, None, None, cost * TOKENS_OF_AN_IMAGE, "images", folder=folder
            )
        options = _text_options(folder, config)
    load = partial(load_language_model, **options)
    return Model("texts", load, None, None, cost, "text", most_tokens=options["most_tokens"], folder=folder)


def _text_options(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    """A sentence-transformers model's own choices. Else the mean, or a causal model's last token."""
    sizes = config.get("text_config", config)
    positions = sizes.get("max_position_embeddings") or sizes.get("n_positions") or MOST_TOKENS
    tokens = _read(folder / "sentence_bert_config.json").get("max_seq_length") or min(positions, MOST_TOKENS)
    is_causal = config["model_type"].startswith("gpt") or "CausalLM" in str(config.get("architectures"))
    options = {"most_tokens": tokens, "pooling": "last" if is_causal else "mean", "unit_length": False}
    for module in _read(folder / "modules.json"):
        step = module["type"].rpartition(".")[2]
        if step == "Normalize":
            options["unit_length"] = True
        elif step == "Pooling":
            chosen = _read(folder / module["path"] / "config.json")
            modes = [key for key, value in chosen.items() if key.startswith("pooling_mode_") and value]
            step = chosen.get("pooling_mode") or "_".join(modes).removeprefix("pooling_mode_")
            step = step.removesuffix("_tokens").removesuffix("_token")
            options["pooling"] = POOLINGS.get(step)
        if step not in ("Transformer", "Normalize", *POOLINGS):
            raise InputError(
                f"{folder} has a step that fastgm lacks ({step}); pass its encode function instead"
            )
    return options


def _read(path: Path) -> Any:
    return json.loads(path.read_text("utf-8")) if path.exists() else {}
