"""Procedural fruit: a profile swept along a curved centre line."""

import numpy as np
from msgspec import structs

from ..arrays import Array
from ..geometry.mesh import tube, tube_coordinates
from ..geometry.transforms import from_Rt
from ..settings import Settings
from ..texture.skin import STEM_START
from .category import Category, Traits


class Form(Settings, frozen=True):
    """Each profile row is (along_mm, radius_mm, ribbing, heading_deg), from blossom end to stem.

    Ribbing is the depth of the hollows between `ribs` ridges, as a share of the radius; where it
    is negative, the ridges are rounded lobes. The stem starts at row `stem_row`.
    """

    profile: tuple[tuple[float, float, float, float], ...]
    stem_row: int
    ribs: int = 5
    rings: int = 56
    sides: int = 30


def reshaped(form: Form, length: float, girth: float, curve: float, stem: float) -> Form:
    """A form with its body's length, its girth, its curve and its stem's length multiplied."""
    rows = np.array(form.profile)
    joint = rows[form.stem_row, 0]
    rows[form.stem_row :, 0] = joint * length + (rows[form.stem_row :, 0] - joint) * stem
    rows[: form.stem_row, 0] *= length
    return structs.replace(form, profile=tuple(map(tuple, (rows * (1, girth, 1, curve)).tolist())))


def grow(traits: Traits, form: Form) -> Category:
    along_mm, radius_mm, ribbing, heading, skin_along = _sample_profile(form)
    steps = np.diff(along_mm, prepend=along_mm[0])
    centre = np.cumsum(steps * [np.cos(heading), np.sin(heading), 0 * heading], axis=1).T
    normal = np.column_stack([-np.sin(heading), np.cos(heading), 0 * heading])

    around = np.arange(form.sides) * 2 * np.pi / form.sides
    hollow = np.abs(np.sin(around * form.ribs / 2))
    groove = (1 - np.abs(np.cos(around * form.ribs / 2))) ** 2
    relief = np.outer(ribbing.clip(0), hollow) + np.outer((-ribbing).clip(0), groove)
    radii = (radius_mm[:, None] * (1 - relief))[..., None]
    spokes = normal[:, None] * np.cos(around)[:, None] + np.outer(np.sin(around), [0, 0, 1])
    mesh = tube((centre[:, None] + radii * spokes)[1:-1], centre[0], centre[-1]).scaled(1e-3)

    R = np.roll(np.eye(3), "xyz".index(traits.axis), axis=0)
    mesh = mesh.moved(from_Rt(R))
    mesh = mesh.moved(from_Rt(t=-mesh.bounds.mean(axis=0)))
    return Category(traits, mesh, tube_coordinates(skin_along[1:-1], form.sides), np.eye(4))


def _sample_profile(form: Form) -> tuple[Array, Array, Array, Array, Array]:
    from scipy.interpolate import PchipInterpolator

    rows = np.array(form.profile)
    lengths = np.hypot(*np.diff(rows[:, :2], axis=0).T)
    arc = np.concatenate([[0], np.cumsum(lengths)])
    # Half the rings are spread by length and half by row, so that the small ends get their share.
    spread = (arc / arc[-1] + np.linspace(0, 1, len(arc))) / 2
    samples = np.interp(np.linspace(0, 1, form.rings + 2), spread, arc)
    along_mm, radius_mm, ribbing, heading_deg = PchipInterpolator(arc, rows)(samples).T
    skin_along = np.interp(samples, [0, arc[form.stem_row], arc[-1]], [0, STEM_START, 1])
    return along_mm, radius_mm, ribbing, np.radians(heading_deg), skin_along
