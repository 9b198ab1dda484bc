"""BOP's matching and recall. Unlike ours, it matches anew for each error and threshold."""

import numpy as np

from ..arrays import Array

# The thresholds of correctness: of VSD, of MSSD as a fraction of the diameter, and of MSPD in the
# pixels of an image that is `MSPD_IMAGE_WIDTH` wide.
VSD_THRESHOLDS = np.linspace(0.05, 0.5, 10)
MSSD_THRESHOLDS = np.linspace(0.05, 0.5, 10)
MSPD_THRESHOLDS = np.linspace(5, 50, 10)
MSPD_IMAGE_WIDTH = 640


def matched_errors(errors: Array, thresholds: Array) -> Array:
    """Each true object's error (V, T, G) under each threshold (T,), or infinity if it is missed.

    `errors` (E, G, V) are between E estimates, the best score first, and G true objects, in V
    variants. Each estimate in turn takes the unmatched object of least error below the threshold.
    """
    _, true_count, variant_count = errors.shape
    matched = np.full((variant_count, len(thresholds), true_count), np.inf)
    for of_estimate in errors:
        own = of_estimate.T[:, None]
        costs = np.where((own < thresholds[:, None]) & np.isinf(matched), own, np.inf)
        is_least = np.arange(true_count) == costs.argmin(axis=2)[..., None]
        matched = np.minimum(matched, np.where(is_least, costs, np.inf))
    return matched


def recalls(errors: Array, thresholds: Array) -> Array:
    """The share (G,) of all thresholds and variants at which each true object is matched."""
    return np.isfinite(matched_errors(errors, thresholds)).mean(axis=(0, 1))
