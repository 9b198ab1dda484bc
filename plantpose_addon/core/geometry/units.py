"""The units and lengths that users state for their meshes."""

from ..errors import PlantPoseError

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
LENGTH_RANGE = (0.002, 2.0)


def stated_size(units: str | None, length_mm: float | None) -> tuple[float | None, float | None]:
    """What a user said of a mesh's size, checked: metres per unit, or its length in metres."""
    if units is not None and length_mm is not None:
        raise PlantPoseError("Give the mesh's units or its length, not both.")
    if units is not None and units not in METRES_PER_UNIT:
        raise PlantPoseError(f"Units must be one of {', '.join(METRES_PER_UNIT)}: {units!r}.")
    if length_mm is not None and not LENGTH_RANGE[0] <= length_mm / 1000 <= LENGTH_RANGE[1]:
        raise PlantPoseError(f"The length must be 2 to 2000 mm, not {length_mm:g}.")
    return METRES_PER_UNIT.get(units or ""), length_mm and length_mm / 1000
