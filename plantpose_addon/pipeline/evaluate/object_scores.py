"""Each true object's part in the recalls and the areas under curves."""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from ...core.evaluation import nocs
from ...core.evaluation.statistics import AUC_LIMIT_MM
from ...formats.results.scores import ResultRow

# Each recall's key, with its limits in degrees and in millimetres.
_RECALL_LIMITS = {
    "recall_5deg_2cm": (5, 20),
    "recall_5deg_5cm": (5, 50),
    "recall_10deg_10cm": (10, 100),
}
# Each area under a curve, with the error whose recall it is of.
_OWN_AREAS = {"displacement_auc": "displacement_mm", "surface_auc": "surface_mm"}
_BOP_AREAS = {"add_auc": "add_mm", "adds_auc": "adds_mm"}
# Each of BOP's recalls, with its field of `BopScores`.
_BOP_RECALLS = {"bop_ar": "average", "ar_vsd": "vsd", "ar_mssd": "mssd", "ar_mspd": "mspd"}


def object_scores(objects: Sequence[ResultRow]) -> dict[str, Array]:
    """For each share's key, the rows' scores (N,) from 0 to 1, of which the share is the mean.

    A miss scores 0. An object for which a share cannot be measured has NaN.
    """

    def errors(key: str, missing: float = np.inf) -> Array:
        return np.array([row.errors.get(key, missing) for row in objects], float)

    def bop_values(field: str) -> Array:
        return np.array([row.bop and getattr(row.bop, field) for row in objects], float)

    scores = {}
    rotations_deg = errors("rotation_deg")
    translations_mm = errors("translation_mm")
    for key, (max_deg, max_mm) in _RECALL_LIMITS.items():
        scores[key] = ((rotations_deg <= max_deg) & (translations_mm <= max_mm)).astype(float)

    has_mesh = np.array([row.has_mesh for row in objects], bool)
    for key, error_key in _OWN_AREAS.items():
        scores[key] = np.where(has_mesh, _area(errors(error_key)), np.nan)
    ious = errors("iou3d", missing=0)
    for key, limit in nocs.IOU_LIMITS.items():
        scores[key] = np.where(has_mesh, ious > limit, np.nan)

    has_bop = np.array([row.bop is not None for row in objects], bool)
    for key, field in _BOP_AREAS.items():
        scores[key] = np.where(has_bop, np.nan_to_num(_area(bop_values(field))), np.nan)
    for key, field in _BOP_RECALLS.items():
        scores[key] = bop_values(field)
    return scores


def _area(errors_mm: Array) -> Array:
    return (1 - errors_mm / AUC_LIMIT_MM).clip(0)
