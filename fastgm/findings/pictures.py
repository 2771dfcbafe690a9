"""What only pixels show: copies that are mirrored or shifted, and blur."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from fastgm.data import ArrayRows, Rows
from fastgm.data.work import Work
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.tasks.runner import run_tasks
from fastgm.features.base import Items
from fastgm.findings.copies import Copying, Matches, Search, judge_matches
from fastgm.findings.evidence import LEVEL, Counts, p_text, percent
from fastgm.findings.survey import Neighbors, random_positions, ratio_of
from fastgm.report.diagnosis import Finding
from fastgm.scores.sets import ScoredSet

# Images are aligned in grey at this size at most, with shifts of up to a seventh of it.
SIDE, SIDE_PER_SHIFT = 32, 7
CANDIDATES, FREQUENCIES = 3, 10
# Decoding more would cost more than scoring cached features does. A network's features then find candidates.
MOST_DECODED = 10_000
SHARPNESS_IMAGES, SHARPNESS_SIDE, BLURRED = 300, 256, 0.8
BLOCK_PIXELS = 2**19
# Simple images, such as strokes, often match by chance, and a model may well favour them.
CROWDING = 2.5


class Spectra(NamedTuple):
    values: np.ndarray


class Aligned(NamedTuple):
    """`Matches`, with whether each source is mirrored and how far it is moved."""

    positions: np.ndarray
    sources: np.ndarray
    ratios: np.ndarray
    distances: np.ndarray
    mirrored: np.ndarray
    shifts: np.ndarray


@dataclass(frozen=True)
class _OfPictures:
    real: ScoredSet
    search: Search

    def settings(self) -> list[str]:
        return [repr(self.search)]

    @property
    def size(self) -> tuple[int, int]:
        return _size_within(self.real.items, SIDE)

    @property
    def uses_spectra(self) -> bool:
        return self.real.items.kind != "images" or len(self.real) <= MOST_DECODED


class OwnSpectra(_OfPictures, Work[Spectra]):
    name, version, result = "findings: spectra", 1, Spectra

    def compute(self, rows: Rows) -> Spectra:
        def of_block(positions: np.ndarray) -> np.ndarray:
            return _spectra(_grey(self.real.items, positions, self.size))

        return Spectra(np.concatenate(_in_blocks(of_block, self.search.training_positions(rows), self.size)))


class OwnAlignments(_OfPictures, Work[Aligned]):
    name, version, result = "findings: own alignments", 1, Aligned

    def compute(self, rows: Rows) -> Aligned:
        return self.of(None)

    def of(self, generated: ScoredSet | None) -> Aligned:
        """Of samples or, without them, of training images among the other ones."""
        real, seed = self.real, self.search.seed
        searched = self.search.training_positions(real.rows)
        chosen = random_positions(
            len(searched if generated is None else generated), self.search.queries, seed, 23
        )
        positions = searched[chosen] if generated is None else chosen
        queries = _grey((generated or real).items, positions, self.size)
        views = []
        if self.uses_spectra:
            spectra = real.rows.work(OwnSpectra(real, self.search)).values
            views.append((ArrayRows("spectra", _spectra(queries)), ArrayRows("spectra", spectra)))
        if real.items.kind == "images":
            views.append(((generated or real).rows.select(positions), real.rows.select(searched)))  # type: ignore[arg-type]
        own = chosen if generated is None else None
        near = [Neighbors.of(*view, CANDIDATES, own=own).indices for view in views]
        # The first view's candidates give the scale, since those of two views may be the same images.
        candidates = searched[np.hstack([near[0], *(each[:, :1] for each in near[1:])])]
        needed, places = np.unique(candidates, return_inverse=True)
        sources, places = _grey(real.items, needed, self.size), places.reshape(candidates.shape)
        parts = _in_blocks(
            lambda rows: _align(queries[rows], sources[places[rows]]), np.arange(len(queries)), self.size
        )
        distances, mirrored, shifts = map(np.concatenate, zip(*parts, strict=True))
        best = np.arange(len(queries)), distances.argmin(axis=1)
        ratios = ratio_of(distances[best], distances[:, :CANDIDATES].max(axis=1))
        return Aligned(positions, candidates[best], ratios, distances[best], mirrored[best], shifts[best])


def find_image_copies(real: ScoredSet, generated: ScoredSet, search: Search) -> Copying:
    work = OwnAlignments(real, search)
    unseen, samples = real.rows.work(work), work.of(generated)
    is_changed = samples.mirrored | (samples.shifts > 0)
    found = judge_matches(Matches(*samples[:4]), Matches(*unseen[:4]), "images", CROWDING, is_changed)
    pixels = np.rint(samples.shifts * max(real.items.picture_size or ()) / max(work.size)).astype(int)
    changes = [
        ", ".join(["mirrored"] * mirrored + [f"moved by {shift} pixel{'s' * (shift > 1)}"] * (shift > 0))
        for mirrored, shift in zip(samples.mirrored.tolist(), pixels.tolist(), strict=True)
    ]
    return found._replace(changes=changes)


def find_blur(real: Items, generated: Items, positions: list[np.ndarray]) -> Finding | None:
    """`positions` are each set's images to choose from."""
    size = _size_within(real, SHARPNESS_SIDE)

    def sharpness(items: Items, chosen: np.ndarray) -> np.ndarray:
        grey = _grey(items, chosen, size)
        fine = sum(np.square(np.diff(grey, 2, axis)).mean(axis=(1, 2)) for axis in (1, 2))
        return np.sqrt(ratio_of(fine, grey.var(axis=(1, 2))))  # type: ignore[arg-type]

    theirs, ours = (
        np.concatenate(
            _in_blocks(
                functools.partial(sharpness, items),
                each[random_positions(len(each), SHARPNESS_IMAGES, 0)],
                size,
            )
        )
        for items, each in zip((real, generated), positions, strict=True)
    )
    usual = float(np.median(theirs))
    counts, share = Counts.of(theirs >= usual, ours >= usual), float(np.median(ours)) / (usual or 1)
    if (pvalue := float(counts.pvalue_of_lack(1))) > LEVEL or share > BLURRED or counts.ratio > 0.4:
        return None
    text = (
        f"Samples are blurred: for their contrast, they have {percent(share)} of real images' fine detail "
        f"({p_text(pvalue)})."
    )
    return Finding(kind="narrow", text=text, size=1 - share, pvalue=pvalue)


def _size_within(items: Items, side: int) -> tuple[int, int]:
    height, width = items.picture_size or (side, side)
    return max(min(height, side), 8), max(min(width, side), 8)


def _grey(items: Items, positions: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    grey = np.empty((len(positions), *size), np.float32)
    for span in blocks(len(positions), _block_rows(size)):
        pictures = items.pictures(positions[span], size)
        assert pictures is not None
        grey[span] = pictures[..., 0].astype(np.uint16) + pictures[..., 1] + pictures[..., 2]
    return grey


def _block_rows(size: tuple[int, int]) -> int:
    return max(BLOCK_PIXELS // (size[0] * size[1]), 1)


def _in_blocks(task: Callable[[np.ndarray], Any], positions: np.ndarray, size: tuple[int, int]) -> list:
    parts: list = []
    spans = list(blocks(len(positions), _block_rows(size)))
    run_tasks(
        lambda span: task(positions[span]),
        spans,
        lambda _, part: parts.append(part),
        label="comparing pictures",
        total=len(spans),
    )
    return parts


def _spectra(grey: np.ndarray) -> np.ndarray:
    """Fourier magnitudes, which a shift hardly changes, paired so that a mirror leaves them alone."""
    height, width = grey.shape[1:]
    taper = np.sqrt(np.outer(np.hanning(height + 2)[1:-1], np.hanning(width + 2)[1:-1])).astype(np.float32)
    count = min(FREQUENCIES, height // 2, width // 2)
    spectrum = fft.rfft2((grey - grey.mean(axis=(1, 2), keepdims=True)) * taper)[..., :count]
    up, down = (np.sqrt(np.abs(spectrum[:, sign * np.arange(count)])) for sign in (1, -1))
    return np.hstack(
        [each.reshape(len(grey), -1) for each in (up + down, np.abs(up - down)[:, 1:, 1:])]
    ).astype(np.float16)


def _align(queries: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each [query, candidate]: the least distance over mirrors and shifts, and those that give it.

    The query's border is left out, so that whatever a shift brought in plays no part.
    """
    size = queries.shape[1:]
    margin = min(size) // SIDE_PER_SHIFT
    span, level = 2 * margin + 1, queries.mean(axis=(1, 2), keepdims=True)
    inner, candidates = (queries - level)[:, margin:-margin, margin:-margin], candidates - level[:, None]
    templates = fft.rfft2(np.stack([inner, inner[:, :, ::-1]], axis=1), size).conj()
    products = fft.rfft2(candidates)[:, :, None] * templates[:, None]
    products = fft.irfft(fft.ifft(products, axis=-2)[..., :span, :], size[1])[..., :span]
    down, across = (
        np.tri(span, side, side - span, np.float32) - np.tri(span, side, -1, np.float32) for side in size
    )
    energy = np.square(inner).sum(axis=(1, 2))[:, None, None, None, None]
    squared = energy + (down @ np.square(candidates) @ across.T)[:, :, None] - 2 * products
    squared[squared < 1e-5 * energy] = 0  # The transform's rounding.
    moves = np.abs(np.arange(span) - margin)
    moves = np.tile(np.maximum.outer(moves, moves).ravel(), 2)
    # The smallest change wins a tie.
    order = np.argsort(moves, kind="stable")
    squared = squared.reshape(*candidates.shape[:2], -1)[..., order]
    best = order[squared.argmin(axis=-1)]
    return np.sqrt(squared.min(axis=-1)), best >= span**2, moves[best]
