"""The training steps in the names of checkpoints."""

import re
from collections.abc import Sequence

NUMBER = re.compile(r"(\d+(?:\.\d+)?)([kKM](?![A-Za-z]))?")
FACTORS = {None: 1, "k": 10**3, "K": 10**3, "M": 10**6}


def without_numbers(name: str) -> str:
    return NUMBER.sub("0", name)


def steps_in(names: Sequence[str]) -> list[float] | None:
    """A number for each name, if they differ only in their numbers and one of those tells them apart."""
    if len(names) < 2 or len({without_numbers(name) for name in names}) > 1:
        return None
    numbers = [[float(found[1]) * FACTORS[found[2]] for found in NUMBER.finditer(name)] for name in names]
    # The first: a name may end in a loss, as in step_200_loss_0.31.
    for column in zip(*numbers, strict=True):
        if len(set(column)) == len(names):
            return [int(step) if step.is_integer() else step for step in column]
    return None


def in_order_of_steps(names: Sequence[str]) -> list[str]:
    steps = steps_in(names)
    return list(names) if steps is None else [name for _, name in sorted(zip(steps, names, strict=True))]
