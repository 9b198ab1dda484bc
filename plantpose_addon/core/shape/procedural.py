"""Procedural base meshes: a ribbed cross-section swept along a curved centre line."""

from typing import NamedTuple

import numpy as np
from msgspec import structs

from ..arrays import Array
from ..geometry.mesh import Mesh, tube, tube_coordinates
from ..geometry.transforms import from_Rt
from ..settings import Settings
from ..texture.skin import STEM_START
from .category import Category, Traits


class Form(Settings, frozen=True):
    """The parameters of a procedural base mesh.

    Attributes:
        profile: Rows of (along_mm, radius_mm, ribbing, heading_deg), from the blossom end to the
            stem. Ribbing is the depth of the hollows between the ribs, as a fraction of the
            radius. Where it is negative, the ribs are rounded lobes. Heading is the direction of
            the centre line.
        stem_row: The row of the profile at which the stem starts.
        ribs: The number of ribs around the fruit.
        rings: The number of cross-sections in the mesh.
        sides: The number of vertices in each cross-section.
    """

    profile: tuple[tuple[float, float, float, float], ...]
    stem_row: int
    ribs: int = 5
    rings: int = 56
    sides: int = 30


class _Sections(NamedTuple):
    """The profile at both tips and at each ring between them. Each array is (rings + 2,)."""

    along_mm: Array
    radius_mm: Array
    ribbing: Array
    heading: Array
    skin_along: Array


def reshaped(form: Form, length: float, girth: float, curve: float, stem: float) -> Form:
    """A form with its body's length, its girth, its curve and its stem's length multiplied."""
    rows = np.array(form.profile)
    body_mm = rows[: form.stem_row, 0]
    stem_mm = rows[form.stem_row :, 0]
    joint_mm = stem_mm[0]
    rows[:, 0] = np.concatenate([body_mm * length, joint_mm * length + (stem_mm - joint_mm) * stem])
    rows = rows * (1, girth, 1, curve)
    return structs.replace(form, profile=tuple(tuple(row) for row in rows.tolist()))


def procedural_category(traits: Traits, form: Form) -> Category:
    """The category whose base mesh has this form, centred and laid along the traits' axis."""
    sections = _sample_profile(form)
    mesh = _sweep(sections, form).scaled(1e-3)
    R_fruit_sweep = np.roll(np.eye(3), "xyz".index(traits.axis), axis=0)
    mesh = mesh.moved(from_Rt(R_fruit_sweep))
    mesh = mesh.moved(from_Rt(t=-mesh.bounds.mean(axis=0)))
    coordinates = tube_coordinates(sections.skin_along[1:-1], form.sides)
    return Category(traits, mesh, coordinates, T_base_source=np.eye(4))


def _sample_profile(form: Form) -> _Sections:
    from scipy.interpolate import PchipInterpolator

    rows = np.array(form.profile)
    along_steps, radius_steps = np.diff(rows[:, :2], axis=0).T
    row_arcs = np.concatenate([[0], np.cumsum(np.hypot(along_steps, radius_steps))])

    # The rings are spaced half by arc length and half by row, so that the small ends get enough.
    row_fractions = (row_arcs / row_arcs[-1] + np.linspace(0, 1, len(row_arcs))) / 2
    arcs = np.interp(np.linspace(0, 1, form.rings + 2), row_fractions, row_arcs)

    along_mm, radius_mm, ribbing, heading_deg = PchipInterpolator(row_arcs, rows)(arcs).T
    skin_along = np.interp(arcs, [0, row_arcs[form.stem_row], row_arcs[-1]], [0, STEM_START, 1])
    return _Sections(
        along_mm=along_mm,
        radius_mm=radius_mm,
        ribbing=ribbing,
        heading=np.radians(heading_deg),
        skin_along=skin_along,
    )


def _sweep(sections: _Sections, form: Form) -> Mesh:
    """The closed surface in millimetres, with its centre line along X and curving in XY."""
    heading = sections.heading
    steps = np.diff(sections.along_mm, prepend=sections.along_mm[0])
    tangents = np.array([np.cos(heading), np.sin(heading), 0 * heading])
    centres = np.cumsum(steps * tangents, axis=1).T
    normals = np.column_stack([-np.sin(heading), np.cos(heading), 0 * heading])

    angles = np.arange(form.sides) * 2 * np.pi / form.sides
    hollows = np.abs(np.sin(angles * form.ribs / 2))
    grooves = (1 - np.abs(np.cos(angles * form.ribs / 2))) ** 2
    hollow_depths = sections.ribbing.clip(0)
    groove_depths = (-sections.ribbing).clip(0)
    relief = np.outer(hollow_depths, hollows) + np.outer(groove_depths, grooves)
    radii = sections.radius_mm[:, None] * (1 - relief)

    outwards = normals[:, None] * np.cos(angles)[:, None] + np.outer(np.sin(angles), [0, 0, 1])
    rings = centres[:, None] + radii[..., None] * outwards
    return tube(rings[1:-1], centres[0], centres[-1])
