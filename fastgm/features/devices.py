"""The device that PyTorch runs a network on, and the switches that would change its numbers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastgm.errors import InputError

_lock = threading.Lock()
_holders = 0
_changed: list[tuple[Any, str, Any]] = []


def usable_device(name: str) -> Any:
    """The `torch.device`, with its number: "cuda" is whichever GPU the calling thread has chosen."""
    import torch

    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()
    except Exception as error:  # PyTorch raises several kinds.
        cause = str(error).partition("\n")[0][:200]
        usable = ["cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
        raise InputError(f"device {name!r} cannot be used (try {' or '.join(usable)}): {cause}") from None
    return probe.device


@contextmanager
def full_float32() -> Iterator[None]:
    """Inside, PyTorch rounds no float32 product to TF32 or bfloat16, and picks algorithms by shape alone.

    By default it rounds convolutions on a GPU, and training scripts often let it round more. The switches
    belong to the whole process, so the last block to end puts them back.
    """
    global _holders
    try:
        with _lock:
            _holders += 1
            for owner, name, exact in _switches():
                if (before := getattr(owner, name)) not in (exact, "none"):
                    _changed.append((owner, name, before))
                    setattr(owner, name, exact)
        yield
    finally:
        with _lock:
            _holders -= 1
            while _changed and not _holders:
                setattr(*_changed.pop())


def _switches() -> list[tuple[Any, str, Any]]:
    import torch

    backends: Any = torch.backends
    cuda, cudnn, cpu = backends.cuda, backends.cudnn, backends.mkldnn
    rounding = [(each, "fp32_precision", "ieee") for each in (cuda.matmul, cudnn.conv, cpu.matmul, cpu.conv)]
    return [*rounding, (cudnn, "benchmark", False)]
