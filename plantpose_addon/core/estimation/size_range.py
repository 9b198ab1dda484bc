"""How large a category's fruit can be, by which evidence in the wrong unit is found out."""

from dataclasses import dataclass

import numpy as np

from ..shape.category import Category

# A category's own spread counts for this many standard deviations.
_SPREAD_SIGMAS = 3
# What other varieties and the error of a fit add to that spread, as a logarithm. A banana may then
# be 0.6 to 1.66 times its usual size, so that a measurement that is out by two stands out.
_VARIETY_SPREAD = 0.44


@dataclass(frozen=True)
class SizeRange:
    """The sizes that are believed, as ratios to the usual one."""

    low: float
    high: float

    @classmethod
    def of(cls, category: Category) -> "SizeRange":
        """The range for a measured size, from the category's own spread and other varieties'."""
        bounds = category.traits.bounds
        # Each of these is the limit of a uniform distribution, whose variance is a third.
        sigma = np.hypot(bounds.size, bounds.stretch) / np.sqrt(3)
        high = float(np.exp(np.hypot(_SPREAD_SIGMAS * sigma, _VARIETY_SPREAD)))
        return cls(low=1 / high, high=high)

    def holds(self, ratio: float) -> bool:
        """Whether a fruit can be this many times its usual size."""
        return self.low < ratio < self.high


# For a size that the user states, which can only be wrong by a whole unit.
WIDEST_RANGE = SizeRange(low=0.35, high=2.8)


def usual_factor(category: Category, usual_length: float | None) -> float:
    """How many times larger than the category's a variety of this length in metres is."""
    return 1.0 if usual_length is None else usual_length / category.length
