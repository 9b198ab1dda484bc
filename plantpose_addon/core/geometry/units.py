"""The units and lengths that users state for their meshes."""

from ..errors import PlantPoseError

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
# The shortest and the longest that a fruit may be, in metres.
LENGTH_RANGE = (0.002, 2.0)


def stated_size(units: str | None, length_mm: float | None) -> tuple[float | None, float | None]:
    """A mesh's metres per unit and its length in metres, each None unless the user stated it.

    At most one of them may be stated.
    """
    if units is not None and length_mm is not None:
        raise PlantPoseError("Give the mesh's units or its length, not both.")
    if units is not None:
        if units not in METRES_PER_UNIT:
            raise PlantPoseError(f"Units must be one of {', '.join(METRES_PER_UNIT)}: {units!r}.")
        return METRES_PER_UNIT[units], None
    if length_mm is not None:
        return None, checked_length(length_mm)
    return None, None


def checked_length(length_mm: float) -> float:
    """A fruit's stated length in metres, if it is one that a fruit can have."""
    shortest, longest = LENGTH_RANGE
    length = length_mm / 1000
    if not shortest <= length <= longest:
        raise PlantPoseError(
            f"The length must be {1000 * shortest:g} to {1000 * longest:g} mm, not {length_mm:g}."
        )
    return length
