"""The networks that `features` can name. Each one's loader, in `networks/`, holds its recipe."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fastgm.features.base import Kind
from fastgm.features.networks import Network
from fastgm.features.networks.clip import load_clip
from fastgm.features.networks.dinov2 import load_dinov2
from fastgm.features.networks.inception import load_inception
from fastgm.features.networks.language import load_language_model


@dataclass(frozen=True)
class Model:
    kind: Kind
    # From the weights' file or folder, the device, and whether to use bfloat16.
    load: Callable[[Any, Any, bool], Network]
    # On the Hugging Face hub. None where the loader fetches the weights.
    repository: str | None
    width: int | None
    # Billions of operations for an image or a token, for a first estimate of the time.
    cost: float
    extra: str
    # Only where its effect on scores has been measured, on the real weights.
    allows_bfloat16: bool = False
    most_tokens: int = 1
    # Raise it when the features change. Cached ones are then not used, and saved ones are refused.
    version: int = 1
    # The weights, if they are on this machine already.
    folder: Path | None = None


def _dinov2(size: str, width: int, cost: float) -> Model:
    load = partial(load_dinov2, width=width)
    return Model("images", load, f"facebook/dinov2-{size}", width, cost, "images", allows_bfloat16=True)


def _language(repository: str, width: int, cost: float, tokens: int, pooling: str, unit: bool) -> Model:
    load = partial(load_language_model, most_tokens=tokens, pooling=pooling, unit_length=unit)
    return Model("texts", load, repository, width, cost, "text", most_tokens=tokens)


MODELS = {
    "dinov2-small": _dinov2("small", 384, 12.2),
    "dinov2-base": _dinov2("base", 768, 46),
    "dinov2-large": _dinov2("large", 1024, 162),
    "inception": Model("images", load_inception, None, 2048, 11.4, "inception"),
    "clip": Model("images", load_clip, "openai/clip-vit-large-patch14-336", 768, 382, "images"),
    "minilm": _language("sentence-transformers/all-MiniLM-L6-v2", 384, 0.03, 256, "mean", unit=True),
    "gpt2": _language("openai-community/gpt2", 768, 0.19, 1024, "last", unit=False),
    "gpt2-large": _language("openai-community/gpt2-large", 1280, 1.5, 1024, "last", unit=False),
}
# The modules that each extra installs.
EXTRAS = {
    "images": ("torch", "transformers"),
    "text": ("torch", "transformers"),
    "inception": ("torch", "torch_fidelity"),
}


def encoders_of_width(width: int, kind: str) -> str:
    """The end of a message about features of unknown origin."""
    names = [name for name, model in MODELS.items() if (model.width, model.kind) == (width, kind)]
    return f"; if they are {' or '.join(names)} features, say so with --features (features=)" if names else ""
