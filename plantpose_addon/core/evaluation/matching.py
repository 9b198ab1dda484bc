"""Which prediction belongs to which true object."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Array

# A photo hardly tells the distance along the view ray, so an error there counts this much less.
_ALONG_RAY_DISCOUNT = 5


def match(
    true_centres: Array, max_distances: Array, predicted_centres: Array, scores: Sequence[float]
) -> list[int | None]:
    """For each predicted centre (M, 3), the index of its true centre (N, 3), if it has one.

    Matching is greedy, and the best score chooses first. It takes the nearest unmatched object
    that it lies within `max_distances` (N,) of, across that object's view ray.
    """
    matches: list[int | None] = [None] * len(predicted_centres)
    if len(true_centres) == 0:
        return matches

    rays = true_centres / np.linalg.norm(true_centres, axis=1, keepdims=True).clip(1e-12)
    shifts = predicted_centres[:, None] - true_centres
    along = np.einsum("mnd,nd->mn", shifts, rays)
    across = np.linalg.norm(shifts - along[..., None] * rays, axis=2)
    distances = np.hypot(across, along / _ALONG_RAY_DISCOUNT)
    costs = np.where(across <= max_distances, distances, np.inf)

    for index in np.argsort(np.negative(scores), kind="stable"):
        if np.isfinite(costs[index].min()):
            nearest = int(costs[index].argmin())
            matches[index] = nearest
            costs[:, nearest] = np.inf
    return matches
