"""What names or paths have in common."""

from collections.abc import Collection


def shared_start[Items: (str, tuple[str, ...])](sequences: Collection[Items]) -> Items:
    """The longest that they all begin with. Python 3.15 deprecates `os.path.commonprefix`."""
    first, last = min(sequences), max(sequences)
    return first[: next((at for at, item in enumerate(first) if item != last[at]), len(first))]
