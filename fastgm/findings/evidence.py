"""The one test behind most findings, and the wording of its numbers."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

# The chance of a false alarm that each test is allowed. Together they stay well below 5%.
LEVEL = 0.004
# Rows that are each other's neighbours share their luck, so counts vary this much more than binomial ones.
DISPERSION = 1.3
LONGEST_NAME = 40


class Counts(NamedTuple):
    """How many of the real rows tested have some property, and how many of the samples. Arrays test many."""

    real: Any
    real_total: Any
    generated: Any
    generated_total: Any

    @classmethod
    def of(cls, real: np.ndarray, generated: np.ndarray) -> Counts:
        """From flags, whose last axis is the rows."""
        return cls(real.sum(axis=-1), real.shape[-1], generated.sum(axis=-1), generated.shape[-1])

    @classmethod
    def of_chances(cls, real: np.ndarray, generated: np.ndarray) -> Counts:
        """From [row, part] probabilities: as many flagged rows as would say as much about each part."""
        sums, count = (
            [each.sum(axis=0, dtype=np.float64) for each in (real, generated)],
            len(real) + len(generated),
        )
        squares = sum(np.einsum("ij,ij->j", each, each, dtype=np.float64) for each in (real, generated))
        total = np.maximum(sums[0] + sums[1], 1e-12)
        # One more row that is certain keeps a rare part from looking steadier than it is.
        spread = np.maximum((squares + 1) / (total + 1) - total / count, 1e-6)
        dispersion = np.minimum(spread / np.maximum(1 - total / count, 1e-6), 1)
        return cls(*(each / dispersion for each in (sums[0], len(real), sums[1], len(generated))))

    def at(self, index: Any) -> Counts:
        return Counts(*(each[index] if np.ndim(each) else each for each in self))

    @property
    def real_share(self) -> Any:
        return self.real / np.maximum(self.real_total, 1)

    @property
    def generated_share(self) -> Any:
        return self.generated / np.maximum(self.generated_total, 1)

    @property
    def ratio(self) -> Any:
        """The samples' share over the real one."""
        return self.generated_share / np.maximum(self.real_share, 1e-12)

    @property
    def excess(self) -> Any:
        """The share of the samples that a fault must have given the property."""
        return (self.generated_share - self.real_share) / np.maximum(1 - self.real_share, 1e-12)

    def swapped(self) -> Counts:
        return Counts(self.generated, self.generated_total, self.real, self.real_total)

    def pvalue_of_excess(self, dispersion: float = DISPERSION) -> Any:
        """One-sided, of how the rows with the property split between the sets. It bounds Fisher's test."""
        share = self.generated_total / np.maximum(self.generated_total + self.real_total, 1)
        tail = special.betainc(
            np.maximum(self.generated, 1e-9) / dispersion, self.real / dispersion + 1, share
        )
        return np.where(self.generated > 0, tail, 1.0)

    def pvalue_of_lack(self, dispersion: float = DISPERSION) -> Any:
        return self.swapped().pvalue_of_excess(dispersion)

    def pvalue_of_gap(self, dispersion: float = DISPERSION) -> Any:
        """Of a lack, and sharp for large shares too, by the likelihood ratio."""
        signed = np.sign(self.ratio - 1) * np.sqrt(np.maximum(2 * self.evidence, 0) / dispersion)
        # That is too bold for a handful of rows.
        return np.where(
            self.real + self.generated < 30, self.pvalue_of_lack(dispersion), special.ndtr(signed)
        )

    @property
    def evidence(self) -> Any:
        """The log-likelihood ratio of two shares against one. Of rival explanations, the true has most."""
        pooled = (self.real + self.generated) / np.maximum(self.real_total + self.generated_total, 1)
        return sum(
            special.rel_entr(count, total * pooled) + special.rel_entr(total - count, total * (1 - pooled))
            for count, total in (self[:2], self[2:])
        )


def adjusted(pvalues: np.ndarray) -> np.ndarray:
    """Bonferroni's allowance for their number."""
    return np.minimum(pvalues * pvalues.size, 1)


def strongest(counts: Counts, passed: np.ndarray) -> int | None:
    """The index of the test with the most evidence, of those that passed."""
    return int(np.argmax(np.where(passed, counts.evidence, -1))) if passed.any() else None


def percent(share: float) -> str:
    if share <= 0 or share >= 0.095:
        return f"{max(share, 0):.0%}"
    return f"{share:.1%}" if share >= 0.00095 else "under 0.1%"


def p_text(pvalue: float) -> str:
    return "p < 1e-9" if pvalue < 1e-9 or math.isnan(pvalue) else f"p = {pvalue:.1g}"


def quoted(name: Any) -> str:
    """A label or a column's name, short and with its control characters escaped."""
    if not isinstance(name, str):
        return f"{name:g}" if isinstance(name, float) else str(name)
    return repr(name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…")
