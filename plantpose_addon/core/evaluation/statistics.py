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


def paired_averages(differences: Array, groups: Array) -> dict[str, object]:
    """The mean and the median of differences (N,) between two methods on the same objects.

    Objects with equal `groups` (N,), such as those of one scene, need not be independent. The
    mean's interval is Student's, lengthened on the skewed side by the first Edgeworth term. The
    median's interval is Woodruff's: that of the share below the median, turned into quantiles.
    """
    count = len(differences)
    if count == 0:
        return {"mean": None, "median": None, "count": 0}
    mean = float(differences.mean())
    median = float(np.median(differences))
    result: dict[str, object] = {"mean": mean, "median": median, "count": count}
    result |= {"mean_ci": None, "median_ci": None}
    totals, sizes = _group_totals(differences, groups)
    if len(sizes) < 2:
        return result

    t = float(special.stdtrit(len(sizes) - 1, _UPPER_QUANTILE))
    # A few groups can agree by chance, so no interval is narrower than for independent objects.
    least_half_width = _Z * float(differences.std(ddof=1) / np.sqrt(count))
    half_width = max(t * _jackknife_error(totals, sizes), least_half_width)
    # A few flipped poses skew the differences, and Student's interval is then short on that side.
    skewness = _skewness(totals - mean * sizes) / np.sqrt(len(sizes))
    extension = float(half_width / t * skewness * (2 * t**2 + 1) / 6)
    result["mean_ci"] = [
        mean - half_width + min(extension, 0),
        mean + half_width + max(extension, 0),
    ]

    below = (1 - np.sign(differences - median)) / 2
    share_error = _jackknife_error(*_group_totals(below, groups))
    share_half_width = max(t * share_error, _Z / (2 * np.sqrt(count)))
    rank = int(np.floor(count * (0.5 - share_half_width) - 0.5))
    if rank >= 0:
        result["median_ci"] = np.sort(differences)[[rank, -1 - rank]].tolist()
    return result


def paired_proportion(differences: Array, groups: Array) -> dict[str, object]:
    """The mean of differences (N,) between two methods' scores, each of which is from 0 to 1.

    `groups` are as in `paired_averages`. The interval's width counts one more win for each
    method, so that a few objects on which the methods agree do not prove them equal.
    """
    value = float(differences.mean())
    result: dict[str, object] = {"value": value, "count": len(differences), "ci": None}
    totals, sizes = _group_totals(differences, groups)
    if len(sizes) >= 2:
        t = float(special.stdtrit(len(sizes) - 1, _UPPER_QUANTILE))
        half_width = t * _jackknife_error(np.append(totals, [1, -1]), np.append(sizes, [1, 1]))
        result["ci"] = [max(-1.0, value - half_width), min(1.0, value + half_width)]
    return result


def _group_totals(values: Array, groups: Array) -> tuple[Array, Array]:
    """Each group's sum, and its number of values."""
    indices = np.unique(groups, return_inverse=True)[1]
    return np.bincount(indices, weights=values), np.bincount(indices)


def _skewness(deviations: Array) -> float:
    """The third standardised moment of values whose mean is 0."""
    spread = np.sqrt(np.mean(deviations**2))
    return float(np.mean((deviations / spread) ** 3)) if spread > 0 else 0.0


def _jackknife_error(totals: Array, sizes: Array) -> float:
    """The standard error of the mean of all values, from leaving out one group at a time."""
    mean = totals.sum() / sizes.sum()
    means_without = (totals.sum() - totals) / (sizes.sum() - sizes)
    return float(np.sqrt((len(sizes) - 1) * np.mean((means_without - mean) ** 2)))
