"""The figures of a method's summary, with their names and their order in the tables."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ...core.evaluation.ap_names import AP_NAMES
from ...core.evaluation.error_names import ERRORS

NO_VALUE = "–"

_COUNTS = {"objects": "True objects", "matched": "Matched", "missed": "Missed", "false": "False"}
_SHARES = {
    "precision": "Precision at a box IoU of 0.5 (%)",
    "recall": "Recall at a box IoU of 0.5 (%)",
    "bop_ar": "BOP average recall (%)",
    "ar_vsd": "AR VSD (%)",
    "ar_mssd": "AR MSSD (%)",
    "ar_mspd": "AR MSPD (%)",
    "add_auc": "ADD AUC (%)",
    "adds_auc": "ADD-S AUC (%)",
    "recall_5deg_2cm": "Recall at 5°, 2 cm (%)",
    "recall_5deg_5cm": "Recall at 5°, 5 cm (%)",
    "recall_10deg_10cm": "Recall at 10°, 10 cm (%)",
    "iou3d_25": "Recall at 3D IoU 0.25 (%)",
    "iou3d_50": "Recall at 3D IoU 0.5 (%)",
    "iou3d_75": "Recall at 3D IoU 0.75 (%)",
    "displacement_auc": "Vertex displacement AUC (%)",
    "surface_auc": "Surface distance AUC (%)",
    **AP_NAMES,
}
# An error whose key ends in none of these runs from 0 to 1, and needs more decimals.
_UNITS = ("_mm", "_deg", "_px")


class Statistic(NamedTuple):
    """A value with its confidence interval, and the decimals that both are shown with."""

    value: float
    interval: Sequence[float] | None = None
    decimals: int = 1

    def number(self) -> str:
        """The value alone."""
        return f"{self.value:,.{self.decimals}f}"

    def text(self) -> str:
        """The value with its interval."""
        if self.interval is None:
            return self.number()
        low, high = self.interval
        return f"{self.number()} ({low:,.{self.decimals}f}–{high:,.{self.decimals}f})"

    def signed_text(self) -> str:
        """The value with its interval, as a difference."""
        if self.interval is None:
            return self._signed(self.value)
        low, high = self.interval
        return f"{self._signed(self.value)} ({self._signed(low)} to {self._signed(high)})"

    def excludes_zero(self) -> bool:
        """Whether the interval, as it is shown, lies on one side of zero."""
        if self.interval is None:
            return False
        low, high = (round(limit, self.decimals) for limit in self.interval)
        return low > 0 or high < 0

    def _signed(self, value: float) -> str:
        if round(value, self.decimals) == 0:
            return f"{0:.{self.decimals}f}"
        return f"{value:+,.{self.decimals}f}".replace("-", "−")


class Figure(NamedTuple):
    """A count or a share by its key in a summary, or an error with one of its averages."""

    key: str
    average: Literal["mean", "median"] | None = None

    @property
    def name(self) -> str:
        if self.average is not None:
            return f"{ERRORS[self.key]}, {self.average}"
        return _COUNTS.get(self.key) or _SHARES[self.key]

    def of(self, summary: dict[str, Any]) -> Statistic | None:
        """Its value in a summary, with shares in percent. None if it could not be measured."""
        entry = summary.get(self.key)
        if entry is None:
            return None
        if self.key in _COUNTS:
            return Statistic(entry, decimals=0)
        if entry[self.average or "value"] is None:
            return None
        if self.average is not None:
            decimals = 1 if self.key.endswith(_UNITS) else 3
            return Statistic(entry[self.average], entry.get(f"{self.average}_ci"), decimals)
        interval = entry.get("ci")
        return Statistic(100 * entry["value"], interval and [100 * limit for limit in interval])


COUNTS = [Figure(key) for key in _COUNTS]
SHARES = [Figure(key) for key in _SHARES]
AVERAGES = [Figure(key, average) for key in ERRORS for average in ("mean", "median")]

# The command and the top of the report show the first of these that could be measured.
_FIRST = [
    *COUNTS,
    Figure("precision"),
    Figure("recall"),
    Figure("bop_ar"),
    Figure("adds_auc"),
    Figure("recall_5deg_5cm"),
    Figure("iou3d_50"),
    Figure("ap50"),
    Figure("rotation_deg", "median"),
    Figure("translation_mm", "median"),
    Figure("chamfer_mm", "mean"),
    Figure("rotation_deg", "mean"),
    Figure("translation_mm", "mean"),
    Figure("deformation_mm", "mean"),
    Figure("ap"),
    Figure("ap75"),
    Figure("mask_ap"),
    Figure("mask_ap50"),
    Figure("mask_ap75"),
]
ALL_FIGURES = list(dict.fromkeys([*_FIRST, *SHARES, *AVERAGES]))


def measured(figures: Sequence[Figure], summaries: Sequence[dict[str, Any]]) -> list[Figure]:
    """Those of the figures that any of the summaries has."""
    return [figure for figure in figures if any(figure.of(summary) for summary in summaries)]
