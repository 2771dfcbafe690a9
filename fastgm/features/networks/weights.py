"""Weights from the hub or from the user's files. No code in them is ever run."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from fastgm.errors import InputError

SETTINGS_FILES = ("*.json", "*.txt", "*.model")
WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")


def download(repository: str) -> Path:
    """The folder of a hub model, whose name is its revision. Offline, it is the last one downloaded."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from tqdm import tqdm

    class NoBar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **{**options, "disable": True})

    # The hub draws its bars even when it has nothing to fetch.
    names = [pattern.replace("*", "") for pattern in WEIGHT_FILES]
    bars: Any = (
        NoBar if any(isinstance(try_to_load_from_cache(repository, name), str) for name in names) else None
    )
    for pattern in WEIGHT_FILES:
        folder = Path(
            snapshot_download(repository, allow_patterns=[*SETTINGS_FILES, pattern], tqdm_class=bars)
        )
        if any(folder.glob(pattern)):
            return folder
    raise InputError(f"{repository} has no PyTorch or safetensors weights")


def weights_in(folder: Path) -> list[Path]:
    found = [sorted(folder.glob(pattern)) for pattern in WEIGHT_FILES]
    if not any(found):
        raise InputError(f"{folder} has no model.safetensors or pytorch_model.bin")
    return found[0] or found[1]


def weights_hash(place: Path) -> str:
    """Of every file that a loader may read, so it changes with a model that is trained further."""
    files, folder = (weights_in(place), place) if place.is_dir() else ([place], place.parent)
    if (folder / "config.json").exists():
        names = ("*config*.json", "*token*.json", "modules.json", "vocab.*", "merges.txt", "*.model")
        files += sorted({path for name in (*names, "*Pooling/*.json") for path in folder.glob(name)})
    digest = xxhash.xxh3_128()
    for path in files:
        with path.open("rb") as file:
            while block := file.read(1 << 22):
                digest.update(block)
    return digest.hexdigest()


def read_tensors(place: Path) -> dict[str, Any]:
    """The state dict in a file, or in a model's folder."""
    import torch

    if place.is_dir():
        return {key: value for file in weights_in(place) for key, value in read_tensors(file).items()}
    if place.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(place)
    try:
        tensors = torch.load(place, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        tensors = None
    if not isinstance(tensors, dict) or not all(map(torch.is_tensor, tensors.values())):
        raise InputError(f"{place} is not a plain state dict, and other pickles are never loaded")
    return tensors


def pretrained(kind: Any, place: Path, config: Any = None) -> tuple[Any, bool]:
    """A float32 `transformers` model, and whether the checkpoint lacked its pooler.

    `place` is a model's folder, or a file of weights for `config`.
    """
    import torch

    options = {"dtype": torch.float32, "output_loading_info": True, "trust_remote_code": False}
    with quiet_transformers():
        if place.is_dir():
            model, loading = kind.from_pretrained(place, config=config, weights_only=True, **options)
        else:
            model, loading = kind.from_pretrained(
                None, config=config, state_dict=read_tensors(place), **options
            )
    missing = set(loading["missing_keys"])
    # transformers fills in what is missing with random numbers.
    if needed := sorted(key for key in missing if not key.startswith("pooler.")):
        raise InputError(f"{place} lacks {len(needed)} of the network's weights, such as {needed[0]}")
    return model.eval(), bool(missing)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Without the table of unused weights and the bar that each loading prints."""
    from transformers.utils import logging

    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
