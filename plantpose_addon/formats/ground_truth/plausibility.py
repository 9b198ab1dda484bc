"""Refusing sizes and poses that cannot be, with the unit or the axes that would explain them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.units import LENGTH_RANGE, METRES_PER_UNIT

_UNIT_NAMES = {"m": "metres", "cm": "centimetres", "mm": "millimetres"}

# In metres. The usual values only choose the unit that a message suggests.
_DISTANCE_RANGE = (0.02, 50.0)
_USUAL_DISTANCE = 0.7
_USUAL_LENGTH = 0.12
# At a smaller share of its length from an object's centre, the camera would touch it.
_MIN_DISTANCE_IN_LENGTHS = 0.5
# Distances that are within this factor of another unit's are taken to be in that unit.
_UNIT_TOLERANCE = 1.5
# A model may be this many times shorter than its stated diameter, which can run across its box.
_MAX_DIAMETER_RATIO = 3
# A method's fruit may be this many times longer or shorter than their models, in the median.
_MAX_SIZE_RATIO = 5
# Published rotations are rounded, and some are scaled by a few percent.
_DETERMINANT_RANGE = (0.8, 1.25)


@dataclass(frozen=True)
class Source:
    """A file of poses or a model, with the `unit` that it was read in: `m`, `cm` or `mm`.

    Results in memory have their method's name for a `path`. `parameters` are the job's keywords
    that set the unit, if any do.
    """

    path: Path | str
    unit: str
    parameters: Sequence[str] = ()

    def wrong_unit(self, finding: str, *, factor: float) -> PlantPoseError:
        """The error for values that would be believable at about `factor` times their size."""
        wanted = METRES_PER_UNIT[self.unit] * factor
        likely = min(_UNIT_NAMES, key=lambda unit: abs(np.log(METRES_PER_UNIT[unit] / wanted)))
        advice = "Check its unit."
        if likely != self.unit:
            advice = f"Its unit seems to be {_UNIT_NAMES[likely]}."
        return PlantPoseError(
            f"{self.path} is read in {_UNIT_NAMES[self.unit]}, and then {finding}. {advice}",
            parameters=self.parameters,
        )

    def behind_camera(self, what: str) -> PlantPoseError:
        """The error for poses with a negative depth."""
        return PlantPoseError(
            f"{self.path} puts {what} behind the camera. A pose must take the model into the "
            "camera's frame, with OpenCV's axes: Z forward and Y down. This looks like OpenGL's "
            "or Blender's axes, or like the inverse pose."
        )


def check_length(length: float, source: Source, diameter: float | None = None) -> None:
    """Refuse a model's length, in metres, that no object has or that belies its stated diameter."""
    finding = f"the model is {_in_words(length)} long"
    if not LENGTH_RANGE[0] <= length <= LENGTH_RANGE[1]:
        raise source.wrong_unit(f"{finding}, which cannot be", factor=_ratio(_USUAL_LENGTH, length))
    if diameter is not None and diameter > _MAX_DIAMETER_RATIO * length:
        raise source.wrong_unit(
            f"{finding}, though its stated diameter is {_in_words(diameter)}",
            factor=diameter / length,
        )


def check_rotations(poses: Array, source: Source) -> None:
    """Refuse poses (N, 4, 4) that mirror or scale their models."""
    if not np.isfinite(poses).all():
        raise PlantPoseError(f"{source.path} holds a pose that is not made of numbers.")
    determinants = np.linalg.det(poses[:, :3, :3])
    if (determinants < 0).any():
        raise PlantPoseError(
            f"{source.path} holds a rotation that mirrors its model. Its axes seem to be "
            "left-handed, where they must be OpenCV's: X right, Y down and Z forward."
        )
    if ((determinants < _DETERMINANT_RANGE[0]) | (determinants > _DETERMINANT_RANGE[1])).any():
        raise PlantPoseError(f"{source.path} holds a rotation that also scales its model.")


def check_distances(positions: Array, source: Source) -> None:
    """Refuse positions (N, 3), in metres in the camera's frame, that are mostly out of reach."""
    distance = float(np.median(np.linalg.norm(positions, axis=1)))
    if not _DISTANCE_RANGE[0] <= distance <= _DISTANCE_RANGE[1]:
        raise source.wrong_unit(
            f"its objects are {_in_words(distance)} from the camera, which cannot be",
            factor=_ratio(_USUAL_DISTANCE, distance),
        )


def check_clearance(centres: Array, lengths: Array, source: Source) -> None:
    """Refuse objects whose centres (N, 3) and lengths (N,) mostly put the camera inside them."""
    distances = np.linalg.norm(centres, axis=1)
    if np.median(distances / lengths) < _MIN_DISTANCE_IN_LENGTHS:
        distance = float(np.median(distances))
        raise source.wrong_unit(
            f"objects that are {_in_words(float(np.median(lengths)))} long "
            f"are only {_in_words(distance)} from the camera",
            factor=_ratio(_USUAL_DISTANCE, distance),
        )


def check_against_truth(distance_ratios: Sequence[float], source: Source) -> None:
    """Refuse estimates whose distances differ from the true ones as two units do."""
    ratio = float(np.median(distance_ratios))
    for unit in _UNIT_NAMES.keys() - {source.unit}:
        factor = METRES_PER_UNIT[unit] / METRES_PER_UNIT[source.unit]
        if 1 / _UNIT_TOLERANCE < ratio * factor < _UNIT_TOLERANCE:
            raise source.wrong_unit(
                f"its distances are {ratio:.2g} times the true ones", factor=factor
            )


def check_sizes(length_ratios: Sequence[float], source: Source) -> None:
    """Refuse stated sizes or meshes that are far from those of the models that they stand for."""
    ratio = float(np.median(length_ratios))
    if not 1 / _MAX_SIZE_RATIO < ratio < _MAX_SIZE_RATIO:
        raise source.wrong_unit(
            f"its sizes are {ratio:.2g} times those of the true models", factor=_ratio(1, ratio)
        )


def check_centimetres(distance_ratios: Sequence[float], source: Source, witness: str) -> None:
    """Refuse a truth whose objects a `witness`, such as the depth, puts where centimetres would."""
    ratio = float(np.median(distance_ratios))
    factor = METRES_PER_UNIT["cm"] / METRES_PER_UNIT[source.unit]
    if 1 / _UNIT_TOLERANCE < ratio / factor < _UNIT_TOLERANCE:
        raise source.wrong_unit(
            f"the distances in {witness} are {ratio:.3g} times its own", factor=factor
        )


def _ratio(usual: float, value: float) -> float:
    """How many times larger the usual value is. Nothing follows from a value of 0 or infinity."""
    return usual / value if 0 < value < np.inf else 1.0


def _in_words(metres: float) -> str:
    return f"{metres:.3g} m" if metres >= 1 else f"{1000 * metres:.3g} mm"
