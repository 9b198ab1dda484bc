"""Summaries of errors, with 95 % confidence intervals."""

import numpy as np
from scipy import special

from ..arrays import Array

# The limit of the ADD and ADD-S curves on YCB-Video.
AUC_LIMIT_MM = 100.0

# The quantile at the top of a two-sided 95 % interval, and the normal distribution's value there.
_UPPER_QUANTILE = 0.975
_Z = 1.959964


def averages(values: Array) -> dict[str, object]:
    """The mean with Student's interval, and the median with one from order statistics."""
    count = len(values)
    if count == 0:
        return {"mean": None, "median": None, "count": 0}
    mean = float(values.mean())
    if count == 1:
        return {"mean": mean, "median": mean, "count": count, "mean_ci": None, "median_ci": None}

    t = special.stdtrit(count - 1, _UPPER_QUANTILE)
    half_width = float(t * values.std(ddof=1) / np.sqrt(count))
    rank = max(0, int(count / 2 - _Z * np.sqrt(count) / 2 - 0.5))
    return {
        "mean": mean,
        "median": float(np.median(values)),
        "count": count,
        "mean_ci": [max(0.0, mean - half_width), mean + half_width],
        "median_ci": np.sort(values)[[rank, -1 - rank]].tolist(),
    }


def proportion(successes: Array) -> dict[str, object]:
    """The mean of booleans, with Wilson's interval.

    Values between 0 and 1 are allowed too, and the interval then errs on the wide side.
    """
    count = len(successes)
    value = float(np.mean(successes))
    centre = value + _Z**2 / (2 * count)
    half_width = _Z * np.sqrt(value * (1 - value) / count + _Z**2 / (4 * count**2))
    interval = np.array([centre - half_width, centre + half_width]) / (1 + _Z**2 / count)
    return {"value": value, "count": count, "ci": interval.clip(0, 1).tolist()}


def area_under_curve(errors_mm: Array) -> dict[str, object]:
    """The area under recall, over thresholds up to `AUC_LIMIT_MM`. A miss's error is infinite."""
    return proportion((1 - errors_mm / AUC_LIMIT_MM).clip(0))
