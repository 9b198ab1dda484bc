"""The units and lengths that users state for their meshes."""

from ..errors import PlantPoseError

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
# The shortest and the longest that a fruit may be, in metres.
LENGTH_RANGE = (0.002, 2.0)
# The lengths that most fruit have, which tell the likely unit of an impossible one.
_USUAL_LENGTHS = (0.03, 0.3)


def stated_size(units: str | None, length_mm: float | None) -> tuple[float | None, float | None]:
    """A mesh's metres per unit and its length in metres, each None unless the user stated it.

    At most one of them may be stated.
    """
    if units is not None and length_mm is not None:
        raise PlantPoseError(
            "Give the mesh's units or its length, not both.", parameters=["units", "length_mm"]
        )
    if units is not None:
        if units not in METRES_PER_UNIT:
            raise PlantPoseError(
                f"Units must be one of {', '.join(METRES_PER_UNIT)}: {units!r}.",
                parameters=["units"],
            )
        return METRES_PER_UNIT[units], None
    if length_mm is not None:
        return None, checked_length(length_mm)
    return None, None


def checked_length(length_mm: float) -> float:
    """A fruit's stated length in metres, if it is one that a fruit can have."""
    shortest, longest = LENGTH_RANGE
    length = length_mm / 1000
    if not shortest <= length <= longest:
        unit = likely_unit(length_mm)
        raise PlantPoseError(
            f"The length must be {1000 * shortest:g} to {1000 * longest:g} mm, not {length_mm:g}."
            + (f" If that is in {unit}, give {_in_mm(length_mm, unit):g}." if unit else ""),
            parameters=["length_mm"],
        )
    return length


def check_size(length: float, metres_per_unit: float, usual: float | None = None) -> None:
    """Refuse a unit that gives a mesh of this length, in its own units, an impossible size.

    `usual` is the length in metres that this kind of fruit has, if that is known.
    """
    shortest, longest = LENGTH_RANGE
    if shortest <= length * metres_per_unit <= longest:
        return
    raise PlantPoseError(
        f"That makes the mesh {length * metres_per_unit * 1000:.6g} mm long; "
        f"it must be {1000 * shortest:g} to {1000 * longest:g} mm. "
        f"{unit_hint(length, usual) or 'Check its units or length.'}",
        parameters=["units", "length_mm"],
    )


def likely_unit(length: float, usual: float | None = None) -> str | None:
    """The metric unit in which this length is nearest to a fruit's `usual` one, if any is near."""
    shortest, longest = _USUAL_LENGTHS if usual is None else (usual / 2, usual * 2)
    for unit in ("m", "cm", "mm"):
        if shortest <= length * METRES_PER_UNIT[unit] <= longest:
            return unit
    return None


def unit_hint(length: float, usual: float | None = None) -> str:
    """A sentence on the `likely_unit` of a mesh of this length. It is empty if there is none."""
    unit = likely_unit(length, usual)
    if unit is None:
        return ""
    return f"Its unit is probably {unit}, which makes it {_in_mm(length, unit):.0f} mm long."


def _in_mm(length: float, unit: str) -> float:
    return length * METRES_PER_UNIT[unit] * 1000
