"""Summaries of errors, with 95 % confidence intervals."""

import numpy as np
from scipy import special

from ..arrays import Array

_Z = 1.959964
AUC_LIMIT_MM = 100.0


def averages(values: Array) -> dict[str, object]:
    """The mean's interval is Student's, and the median's lies between two of the sorted values."""
    count, mean = len(values), float(values.mean())
    if count < 2:
        return {"mean": mean, "median": mean, "count": count, "mean_ci": None, "median_ci": None}
    half = float(special.stdtrit(count - 1, 0.975) * values.std(ddof=1) / np.sqrt(count))
    rank = max(0, int(count / 2 - _Z * np.sqrt(count) / 2 - 0.5))
    return {
        "mean": mean,
        "median": float(np.median(values)),
        "count": count,
        "mean_ci": [max(0.0, mean - half), mean + half],
        "median_ci": np.sort(values)[[rank, -1 - rank]].tolist(),
    }


def share(hits: Array) -> dict[str, object]:
    """With Wilson's interval. For values between 0 and 1 it errs on the wide side."""
    count, value = len(hits), float(np.mean(hits))
    middle = value + _Z**2 / (2 * count)
    half = _Z * np.sqrt(value * (1 - value) / count + _Z**2 / (4 * count**2))
    interval = np.clip(np.array([middle - half, middle + half]) / (1 + _Z**2 / count), 0, 1)
    return {"value": value, "count": count, "ci": interval.tolist()}


def area_under_curve(errors_mm: Array) -> dict[str, object]:
    """Of recall over thresholds from 0 to 100 mm. A miss has an infinite error."""
    return share((1 - errors_mm / AUC_LIMIT_MM).clip(0))
