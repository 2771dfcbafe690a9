"""Numbers with no more digits than their errors support."""

import math

from fastgm.results import Estimate

# Outside this range of last decimal places, a number is written with an exponent.
MOST_DECIMALS, MOST_ROUNDED_DIGITS = 6, 3


def rounded(value: float, stderr: float | None) -> tuple[str, str]:
    """The value and its error, to the error's first digit, or its second where the first is 1 or 2."""
    # An error as small as this is rounding.
    if not stderr or not math.isfinite(value) or not 1e-9 * abs(value) < stderr < math.inf:
        return f"{value:.4g}", ""
    place = math.floor(math.log10(stderr / 3))
    if -MOST_DECIMALS <= place <= MOST_ROUNDED_DIGITS and abs(value) < 1e9:
        value_text, error_text = (
            f"{round(each, -place) + 0.0:.{max(-place, 0)}f}" for each in (value, stderr)
        )
        return value_text, error_text
    power = math.floor(math.log10(max(abs(value), stderr)))
    decimals = power - place
    value_text, error_text = (
        f"{round(each / 10.0**power, decimals) + 0.0:.{decimals}f}e{power}" for each in (value, stderr)
    )
    return value_text, error_text


def value_and_error(score: Estimate) -> tuple[str, str]:
    value, error = rounded(score.value, score.stderr)
    return "≥ " * (score.settings.get("bound") == "lower") + value, error


def estimate_text(score: Estimate) -> str:
    return " ± ".join(filter(None, value_and_error(score)))
