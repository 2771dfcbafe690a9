"""Planted faults in real data, and how often the findings name them: `python -m benchmarks.zoo`.

It needs `FASTGM_TEST_DATA`. Each trial draws a new real set, and makes every model from rows outside it.
"""

import argparse
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

import fastgm as gm


@dataclass(frozen=True)
class World:
    """Real rows as floats. A table's categories are codes, in the columns that `numeric` leaves out."""

    rows: np.ndarray
    labels: np.ndarray
    numeric: np.ndarray
    # From such rows to what a user would pass.
    present: Callable[[np.ndarray], Any] = lambda rows: rows
    features: Any = "raw"
    image: tuple[int, ...] | None = None
    names: tuple[str, ...] | None = None


class Planted(NamedTuple):
    rows: np.ndarray
    # The subject that the finding must have, if any.
    subject: Any = None
    labels: np.ndarray | None = None


class Trial:
    def __init__(self, world: World, size: int, seed: int, *, duplicates: float = 0) -> None:
        self.world, self.size, self.rng = world, size, np.random.default_rng(seed)
        order = self.rng.permutation(len(world.rows))[: 3 * size]
        order = self.rng.permutation(np.append(order, order[: int(duplicates * len(order))]))
        self.real, self.unseen = world.rows[order[:size]], world.rows[order[size:]]
        self.real_labels, self.labels = world.labels[order[:size]], world.labels[order[size:]]
        self.spread = self.real[:, world.numeric].std(axis=0)

    def fresh(self) -> Planted:
        return Planted(self.unseen[: self.size].copy(), labels=self.labels[: self.size])

    def thinned(self, kept: float) -> Planted:
        label = self.rng.choice(np.unique(self.labels))
        keep = (self.labels != label) | (self.rng.random(len(self.labels)) < kept)
        return Planted(self.unseen[keep][: self.size], label.item())

    def junk(self) -> Planted:
        """Independent normal values with each column's mean and spread, and random categories."""
        rows, count = self.fresh().rows, self.size // 20
        rows[:count] = self.rng.permuted(rows, axis=0)[:count]
        centre = self.real[:, self.world.numeric].mean(axis=0)
        rows[:count, self.world.numeric] = self.rng.normal(centre, self.spread, (count, len(centre)))
        return Planted(rows)

    def near_copies(self) -> Planted:
        rows, count = self.fresh().rows, self.size // 50
        rows[:count] = self.real[:count]
        rows[:count, self.world.numeric] += 0.01 * self.rng.normal(0, self.spread, (count, len(self.spread)))
        return Planted(rows)

    def mirrored_copies(self) -> Planted:
        """Mirrored, and moved by two pixels down and across."""
        rows, count = self.fresh().rows, self.size // 50
        images = self.real[:count].reshape(count, *self.world.image)[:, :, ::-1]
        padded = np.pad(images, [(0, 0), (2, 0), (2, 0), (0, 0)][: images.ndim], mode="edge")
        rows[:count] = padded[:, :-2, :-2].reshape(count, -1)
        return Planted(rows)

    def shrunk(self) -> Planted:
        rows, numeric = self.fresh().rows, self.world.numeric
        rows[:, numeric] = 0.8 * rows[:, numeric] + 0.2 * rows[:, numeric].mean(axis=0)
        return Planted(rows)

    def without_tails(self) -> Planted:
        """The 70% that are nearest to the mean."""
        values = self.unseen[:, self.world.numeric]
        radii = np.linalg.norm(
            (values - values.mean(axis=0)) / (self.spread if self.world.names else 1), axis=1
        )
        return Planted(self.unseen[radii <= np.quantile(radii, 0.7)][: self.size])

    def blurred(self) -> Planted:
        """Images by one pixel. An embedding is averaged with two neighbours, a table's row with any row."""
        rows, numeric = self.fresh().rows, self.world.numeric
        if self.world.image:
            images = ndimage.gaussian_filter(rows.reshape(-1, *self.world.image), 1, axes=(1, 2))
            return Planted(images.reshape(rows.shape))
        if self.world.names:
            rows[:, numeric] = 0.75 * rows[:, numeric] + 0.25 * self.unseen[-self.size :, numeric]
            return Planted(rows)
        others = self.unseen[self.size :]
        return Planted((rows + others[gm.nearest_neighbors(rows, others, k=2).indices].sum(axis=1)) / 3)

    def collapsed(self) -> Planted:
        return Planted(self.unseen[self.rng.integers(50, size=self.size)])

    def broken_column(self) -> Planted:
        """One of the more varied half of the columns is reflected about its mean, and halved."""
        rows = self.fresh().rows
        varied = self.world.numeric[self.spread >= (0 if self.world.names else np.median(self.spread))]
        column = int(self.rng.choice(varied))
        rows[:, column] = 1.5 * rows[:, column].mean() - 0.5 * rows[:, column]
        return Planted(rows, self.world.names[column] if self.world.names else column)

    def shuffled_columns(self) -> Planted:
        return Planted(self.rng.permuted(self.fresh().rows, axis=0))

    def permuted_labels(self) -> Planted:
        return Planted(self.fresh().rows, labels=self.rng.permutation(self.labels[: self.size]))


class Fault(NamedTuple):
    # None for real data, which must get no finding.
    kind: str | None
    plant: Callable[[Trial], Planted]
    has_labels: bool = False
    applies: Callable[[World], Any] = lambda world: True
    duplicates: float = 0


FAULTS = {
    "Fresh real data": Fault(None, Trial.fresh),
    "Fresh, with labels and 20% duplicates": Fault(None, Trial.fresh, True, duplicates=0.2),
    "A dropped class": Fault("missing", lambda trial: trial.thinned(0), True),
    "A dropped class, no labels": Fault("missing", lambda trial: Planted(trial.thinned(0).rows)),
    "A halved class": Fault("missing", lambda trial: trial.thinned(0.5), True),
    "A halved class, no labels": Fault("missing", lambda trial: Planted(trial.thinned(0.5).rows)),
    "5% junk": Fault("unrealistic", Trial.junk),
    "2% near copies": Fault("copies", Trial.near_copies),
    "2% mirrored, shifted copies": Fault("copies", Trial.mirrored_copies, applies=lambda world: world.image),
    "Truncation: shrunk to 0.8": Fault("narrow", Trial.shrunk),
    "Truncation: outer 30% cut": Fault("narrow", Trial.without_tails),
    "Blur": Fault("narrow", Trial.blurred),
    "Collapse to 50 samples": Fault("repeats", Trial.collapsed),
    "A broken column": Fault("column", Trial.broken_column),
    "Shuffled columns": Fault("column", Trial.shuffled_columns),
    "Permuted labels": Fault("condition", Trial.permuted_labels, True),
}


def embeddings(rows: np.ndarray, labels: np.ndarray) -> World:
    return World(rows.astype(np.float32), labels, np.arange(rows.shape[1]))


def images(pixels: np.ndarray, labels: np.ndarray) -> World:
    def present(rows: np.ndarray) -> np.ndarray:
        return np.rint(rows.clip(0, 255)).astype(np.uint8).reshape(-1, *pixels.shape[1:])

    rows = pixels.reshape(len(pixels), -1).astype(np.float32)
    return World(rows, labels, np.arange(rows.shape[1]), present, "raw", pixels.shape[1:])


def table(frame: Any, label: str) -> World:
    import pandas as pd

    coded = {name: pd.factorize(frame[name]) for name in frame if frame[name].dtype.kind not in "if"}
    rows = np.column_stack([coded[name][0] if name in coded else frame[name] for name in frame])

    def present(rows: np.ndarray) -> Any:
        columns = zip(frame, rows.T, strict=True)
        return pd.DataFrame(
            {name: coded[name][1][each.astype(int)] if name in coded else each for name, each in columns}
        )

    numeric = np.flatnonzero([name not in coded for name in frame])
    return World(rows, frame[label].to_numpy(str), numeric, present, "table", names=tuple(frame))


def load(name: str, folder: Path) -> World:
    if name == "diamonds":
        import pandas as pd

        return table(pd.read_csv(folder / "diamonds.csv"), "cut")
    with np.load(folder / ("cifar10_dinov2.npz" if name == "dinov2" else "mnist.npz")) as data:
        rows, labels = data["train"], data["train_labels"]
    if name == "dinov2":
        return embeddings(rows, labels)
    return images(rows.reshape(-1, 28, 28), labels)


def run_trial(world: World, names: list[str], size: int, seed: int) -> dict[str, tuple[bool, list[Any]]]:
    """For each fault: whether the findings were right, and the findings."""
    options = {"features": world.features, "metrics": "mmd", "estimator": "linear", "baseline": False}
    references, results = {}, {}
    for name in names:
        if not (fault := FAULTS[name]).applies(world):
            continue
        trial = Trial(world, size, seed, duplicates=fault.duplicates)
        if fault.duplicates not in references:
            references[fault.duplicates] = gm.Reference(world.present(trial.real), **options)
        planted = fault.plant(trial)
        labels = {"labels": trial.real_labels, "generated_labels": planted.labels} if fault.has_labels else {}
        findings = gm.evaluate(
            references[fault.duplicates], world.present(planted.rows), **options, **labels
        ).findings
        subjects = [each.subject for each in findings if each.kind == fault.kind]
        is_named = bool(subjects) and (planted.subject is None or planted.subject in subjects)
        results[name] = is_named if fault.kind else not findings, findings
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=["dinov2", "mnist", "diamonds"])
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--faults", nargs="+", default=[""], help="parts of their names")
    parser.add_argument("--verbose", action="store_true", help="print every finding")
    arguments = parser.parse_args()
    names = [name for name in FAULTS if any(part in name for part in arguments.faults)]
    for world_name in arguments.worlds:
        world = load(world_name, Path(os.environ["FASTGM_TEST_DATA"]))
        right, others = Counter(), {name: Counter() for name in names}
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.trials):
            for name, (is_right, findings) in run_trial(world, names, arguments.rows, seed).items():
                right[name] += is_right
                expected = {FAULTS[name].kind, "differs"} if FAULTS[name].kind else set()
                others[name].update({each.kind for each in findings} - expected)
                if arguments.verbose:
                    print(
                        f"{name}, seed {seed}", *(f"{each.kind}: {each}" for each in findings), sep="\n    "
                    )
        print(f"{world_name}: right in so many of {arguments.trials} trials, and other kinds of finding")
        for name, count in right.items():
            extra = ", ".join(f"{kind} {times}" for kind, times in others[name].items())
            print(f"  {name:40}{count:4}  {extra}", flush=True)


if __name__ == "__main__":
    main()
