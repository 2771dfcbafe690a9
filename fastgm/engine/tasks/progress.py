"""How long a pass will take: a bar, or one sentence, when the settings ask for it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from fastgm.compiler.events import compile_events
from fastgm.engine.tasks import settings
from fastgm.tables import cell

QUIET_SECONDS = 1.0
# A pass with this much still to go is announced.
LONG_SECONDS = 20.0
# Passes that run together each have a bar.
_drawing = threading.RLock()


@contextmanager
def progress_bar(label: str, total: float) -> Iterator[Callable[[float], object]]:
    """Yields a function to call with each amount of work done."""
    # Labels hold the names of users' files.
    current, label = settings.current(), cell(label)
    if not current.progress:
        yield _Forecast(label, total, current.announce) if current.announce else lambda _: None
        return
    from tqdm import tqdm

    class Bar(tqdm):
        # tqdm's monitor thread would outlive the call.
        monitor_interval = 0

    Bar.set_lock(_drawing)
    layout = "{desc}: {percentage:3.0f}% |{bar}| {elapsed} gone, {remaining} to go"
    with Bar(
        desc=label, total=total, delay=QUIET_SECONDS, leave=False, bar_format=layout, smoothing=0
    ) as bar:
        yield bar.update


class _Forecast:
    """Measures from the end of the first task, and afresh whenever this pass or another has compiled."""

    def __init__(self, label: str, total: float, announce: Callable[[str], None]) -> None:
        self.label, self.remaining, self.announce = label, total, announce
        self.start = self.done = 0.0
        self.compile_events: int | None = None
        self.announced = False

    def __call__(self, amount: float) -> None:
        self.remaining -= amount
        if self.compile_events != compile_events():
            self.start, self.done, self.compile_events = monotonic(), 0.0, compile_events()
            return
        self.done += amount
        elapsed = monotonic() - self.start
        if self.announced or not self.done or elapsed < 2 * QUIET_SECONDS:
            return
        seconds = elapsed * self.remaining / self.done
        if seconds > LONG_SECONDS:
            self.announced = True
            self.announce(f"the pass '{self.label}' will take about {in_words(seconds)}")


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
