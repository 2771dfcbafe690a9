"""A progress bar with the time remaining, when the settings ask for one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastgm.engine import settings

QUIET_SECONDS = 1.0


@contextmanager
def progress_bar(label: str, total: float) -> Iterator[Callable[[float], object]]:
    """Yields a function to call with each amount of work done."""
    if not settings.current().progress:
        yield lambda _: None
        return
    from tqdm import tqdm

    class Bar(tqdm):
        # tqdm's monitor thread would outlive the call.
        monitor_interval = 0

    Bar.set_lock(threading.RLock())
    layout = "{desc}: {percentage:3.0f}% |{bar}| {elapsed} gone, {remaining} to go"
    with Bar(
        desc=label, total=total, delay=QUIET_SECONDS, leave=False, bar_format=layout, smoothing=0
    ) as bar:
        yield bar.update
