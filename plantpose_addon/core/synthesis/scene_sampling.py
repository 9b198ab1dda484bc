"""Drawing one random scene from a recipe."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..arrays import Array
from ..geometry.mesh import joined
from ..geometry.transforms import direction, from_Rt, rotation_about
from ..shape.category import Category
from ..texture.backgrounds import paint_packaging, paint_surface, random_colour
from ..texture.foliage import paint_grass, random_green
from ..texture.skin import paint_skin
from . import backdrops, props
from .artist_set import ArtistSet
from .camera_sampling import distance_scale
from .layouts.bunch import bunch
from .layouts.canopy import canopy
from .layouts.container import in_container
from .layouts.crate import in_crate
from .layouts.hand import in_hands
from .layouts.hanging import hanging
from .layouts.table import held, in_drop_zone, on_table
from .layouts.vine import vine
from .lots import sample_lot
from .produce import PRODUCE, produce_category
from .recipe import OUTDOOR_LAYOUTS, FruitRecipe, Layout, LightRecipe, Recipe, SurfaceRecipe
from .scene_spec import Body, Fruit, Lamp, Material, SceneSpec, Sky

_T = TypeVar("_T")

_BLENDER_HDRIS = ("city", "courtyard", "forest", "interior", "night", "studio", "sunrise", "sunset")
_DAYLIGHT_HDRIS = ("city", "forest", "sunrise", "sunset")

_TABLE_LAYOUTS = {"table": on_table, "held": held, "bunch": bunch, "hand": in_hands}
# These have no distractors and no walls.
_PLANT_LAYOUTS = {"hanging": hanging, "canopy": canopy, "vine": vine}

# In these layouts the fruit are one lot, which spans this share of the recipe's range of ripeness.
_RIPENESS_SPREADS = {"crate": 0.3, "canopy": 0.4, "vine": 1.0, "hand": 0.12}
# The share of their deformation that graded fruit, and the fingers of hands, have in common.
_LIKENESSES = {"crate": 0.4, "hand": 0.7}
# Look-alike produce is always fresh.
_PRODUCE_RECIPE = FruitRecipe(ripeness=(0.1, 0.6))

# On a table, a distractor's length lies between the fruit's and this one in metres.
_HOUSEHOLD_OBJECT_LENGTH = 0.11
# In a container it is this share of the fruit's, or the distractors would bury the fruit.
_CONTAINED_DISTRACTOR_LENGTH = 0.55
_GLOSSY_DISTRACTOR_PROBABILITY = 0.5
# A fruit-coloured distractor takes one of these where the category has no skin.
_FRUIT_COLOURS = ((228, 190, 50), (236, 206, 40), (140, 170, 50), (110, 74, 40), (196, 40, 30))

# How often a mesh or texture of the user's is taken in place of a procedural one.
_USER_MESH_PROBABILITY = 0.7
_USER_TEXTURE_PROBABILITY = 0.7

_WALLS_PROBABILITY = 0.7
_GLOSSY_FLOOR_PROBABILITY = 0.3
_FLOOR_THICKNESS = 0.5
_WALL_THICKNESS = 0.1
_FLOOR_TEXTURE_PX = 384
_WALL_TEXTURE_PX = 192
# Each photo takes time and memory to load, so a scene's backdrop shows only this many.
_BACKDROP_PHOTOS = 2
# The ground reaches this many times as far as the cameras, so that it ends behind the hedge.
_GROUND_REACH = 1.1


def sample_scene(
    recipe: Recipe,
    categories: Sequence[Category],
    user_props: Sequence[Category],
    rng: np.random.Generator,
    artist_set: ArtistSet | None = None,
) -> SceneSpec:
    """A random scene before physics. `user_props` are the meshes of the recipe's `prop_files`."""
    layout = _choice(recipe.layouts, rng)
    user_distractors = user_props[: len(recipe.distractors.meshes)]
    bodies = _sample_all_fruit(layout, recipe, categories, rng)
    if layout == "crate" and not bodies and _is_produce(recipe, rng):
        bodies = _sample_produce(_count_between(recipe.fruit.count, rng), rng)
    if layout not in _PLANT_LAYOUTS:
        length = _distractor_length(layout, categories)
        for _ in range(_count_between(recipe.distractors.count, rng)):
            if _is_produce(recipe, rng):
                bodies += _sample_produce(1, rng)
                continue
            material = _distractor_material(recipe, categories, rng)
            bodies.append(_sample_distractor(material, user_distractors, length, rng))
    if artist_set is not None:
        return _in_set(layout, bodies, artist_set, recipe, rng)
    bodies, bounds = _lay_out(layout, bodies, rng)

    half_width = _room_half_width(recipe, categories, bodies, bounds, rng)
    sky = _sample_sky(layout, recipe.light, rng)
    lamps = [_sample_lamp(rng) for _ in range(_count_between(recipe.light.lamps, rng))]
    room = _sample_room(layout, recipe.surfaces, half_width, rng)
    if recipe.surfaces.environment:
        room = [_environment(user_props[-1], floor=room[0])]
    return SceneSpec(layout, room=room, bodies=bodies, rest_bounds=bounds, sky=sky, lamps=lamps)


def textured_fruit(
    category: Category, offsets: Array, ripeness: float, rng: np.random.Generator
) -> Body:
    """A fruit at the origin with these lattice offsets.

    It has the category's own materials if there are any, and else a random skin of this ripeness.
    """
    mesh = category.instance(offsets)
    if category.materials:
        return Body(mesh, category.materials, fruit=Fruit(category, offsets, ripeness=None))
    material = skin_material(category, ripeness, rng)
    return Body(mesh, material, fruit=Fruit(category, offsets, ripeness))


def skin_material(category: Category, ripeness: float, rng: np.random.Generator) -> Material:
    """One of a category's skins, painted at a ripeness from 0 (unripe) to 1 (rotten)."""
    skin = _choice(category.traits.skins, rng)
    texture = paint_skin(skin, ripeness, rng)
    return Material(texture, roughness=rng.uniform(*skin.roughness))


def _sample_all_fruit(
    layout: Layout, recipe: Recipe, categories: Sequence[Category], rng: np.random.Generator
) -> list[Body]:
    if rng.random() < recipe.fruit.empty_share:
        return []
    count = _count_between(recipe.fruit.count, rng)
    if layout in _RIPENESS_SPREADS:
        return sample_lot(
            _choice(categories, rng),
            count,
            recipe.fruit,
            rng,
            ripeness_spread=_RIPENESS_SPREADS[layout],
            likeness=_LIKENESSES.get(layout, 0.0),
        )
    fruit = []
    for _ in range(count):
        category = _choice(categories, rng)
        offsets = category.variation.sample(
            rng, recipe.fruit.deformation, recipe.fruit.correct_pose
        )
        ripeness = rng.uniform(*recipe.fruit.ripeness)
        fruit.append(textured_fruit(category, offsets, ripeness, rng))
    return fruit


def _is_produce(recipe: Recipe, rng: np.random.Generator) -> bool:
    # A recipe without produce draws no number, which would change the scenes of stored datasets.
    return recipe.distractors.produce > 0 and rng.random() < recipe.distractors.produce


def _sample_produce(count: int, rng: np.random.Generator) -> list[Body]:
    """Look-alike produce of one kind, without labels."""
    category = produce_category(_choice(PRODUCE, rng))
    lot = sample_lot(category, count, _PRODUCE_RECIPE, rng, ripeness_spread=1.0)
    return [replace(body, fruit=None) for body in lot]


def _in_set(
    layout: Layout,
    bodies: list[Body],
    artist_set: ArtistSet,
    recipe: Recipe,
    rng: np.random.Generator,
) -> SceneSpec:
    """A scene in an artist's set. Containers and plants stand in the middle of its drop zone."""
    if layout == "table":
        bodies, bounds = in_drop_zone(bodies, artist_set, rng)
    else:
        bodies, bounds = _lay_out(layout, bodies, rng)
    sky = None
    lamps = []
    if not (recipe.set.lights and artist_set.has_light):
        sky = _sample_sky(layout, recipe.light, rng)
        lamps = [_sample_lamp(rng) for _ in range(_count_between(recipe.light.lamps, rng))]
    return SceneSpec(
        layout,
        room=[],
        bodies=bodies,
        rest_bounds=bounds,
        sky=sky,
        lamps=lamps,
        artist_set=artist_set,
    )


def _lay_out(
    layout: Layout, bodies: list[Body], rng: np.random.Generator
) -> tuple[list[Body], Array]:
    if layout == "crate":
        return in_crate(bodies, rng)
    if layout in _PLANT_LAYOUTS:
        return _PLANT_LAYOUTS[layout](bodies, rng)
    if layout in _TABLE_LAYOUTS:
        return _TABLE_LAYOUTS[layout](bodies, rng)
    return in_container(layout, bodies, rng)


def _distractor_length(layout: Layout, categories: Sequence[Category]) -> float:
    fruit_length = float(np.mean([category.length for category in categories]))
    if layout in _TABLE_LAYOUTS:
        return np.sqrt(fruit_length * _HOUSEHOLD_OBJECT_LENGTH)
    return _CONTAINED_DISTRACTOR_LENGTH * fruit_length


def _distractor_material(
    recipe: Recipe, categories: Sequence[Category], rng: np.random.Generator
) -> Material:
    colour = random_colour(rng, saturation_scale=0.9)
    if rng.random() < recipe.distractors.fruit_coloured:
        skins = _choice(categories, rng).traits.skins
        fruit_colours = _choice(skins, rng).ramp if skins else _FRUIT_COLOURS
        fruit_colour = _choice(fruit_colours, rng)
        tint = rng.normal(1, 0.04, 3)
        colour = fruit_colour * tint
    texture = paint_packaging(rng, colour)
    if rng.random() < _GLOSSY_DISTRACTOR_PROBABILITY:
        return Material(texture, roughness=rng.uniform(0.25, 0.7))
    return Material(texture)


def _sample_distractor(
    material: Material, user_meshes: Sequence[Category], length: float, rng: np.random.Generator
) -> Body:
    """One of the user's meshes at its own size, or a procedural one of about this length."""
    if user_meshes and rng.random() < _USER_MESH_PROBABILITY:
        prop = _choice(user_meshes, rng)
        if prop.materials:
            return Body(prop.instance(), prop.materials)
        return Body(prop.instance(), material)
    size = length * rng.uniform(0.55, 1.3)
    return Body(props.distractor(rng, size), material)


def _room_half_width(
    recipe: Recipe,
    categories: Sequence[Category],
    bodies: list[Body],
    bounds: Array,
    rng: np.random.Generator,
) -> float:
    """Half the width of a room that holds the bodies, and any camera that looks at them."""
    longest_fruit = max(category.length for category in categories)
    farthest_view = recipe.view.distance_mm[1] / 1000 * distance_scale(recipe.view, bodies)
    farthest_camera = max(farthest_view, 2 * longest_fruit)
    farthest_body = float(np.abs(bounds[:, :2]).max())
    margin = rng.uniform(0.05, 0.5)
    return farthest_body + farthest_camera + margin


def _sample_room(
    layout: Layout, recipe: SurfaceRecipe, half_width: float, rng: np.random.Generator
) -> list[Body]:
    """The floor, and then what stands around it. It is open above, so that the HDRI lights it."""
    if layout in OUTDOOR_LAYOUTS:
        green = random_green(rng)
        ground = _sample_floor(recipe, _GROUND_REACH * half_width, rng)
        if not recipe.textures:
            ground = replace(ground, material=Material(paint_grass(green, rng)))
        if recipe.backdrops:
            return [ground, *_sample_photo_walls(recipe, half_width, rng)]
        return [ground, *backdrops.hedge(half_width, green, rng)]

    has_walls = layout not in _PLANT_LAYOUTS and rng.random() < _WALLS_PROBABILITY
    floor = _sample_floor(recipe, half_width, rng)
    if recipe.backdrops:
        return [floor, *_sample_photo_walls(recipe, half_width, rng)]
    if has_walls:
        return [floor, _sample_walls(recipe, half_width, rng)]
    return [floor]


def _sample_photo_walls(
    recipe: SurfaceRecipe, half_width: float, rng: np.random.Generator
) -> list[Body]:
    photos = [Path(_choice(recipe.backdrops, rng)) for _ in range(_BACKDROP_PHOTOS)]
    return backdrops.photo_walls(photos, half_width)


def _sample_floor(recipe: SurfaceRecipe, half_width: float, rng: np.random.Generator) -> Body:
    width = 2 * half_width
    mesh = props.slab((width, width, _FLOOR_THICKNESS), tile=rng.uniform(0.35, 0.9))
    roughness = None
    if rng.random() < _GLOSSY_FLOOR_PROBABILITY:
        roughness = rng.uniform(0.3, 0.6)
    material = Material(_surface_texture(recipe, _FLOOR_TEXTURE_PX, rng), roughness)
    T_world_floor = from_Rt(t=(0, 0, -_FLOOR_THICKNESS))
    return Body(mesh, material, T_world_floor, colliders=[mesh.vertices])


def _sample_walls(recipe: SurfaceRecipe, half_width: float, rng: np.random.Generator) -> Body:
    """Four low walls around the floor, as one body."""
    height = half_width * rng.uniform(0.3, 0.6)
    wall = props.slab((2 * half_width, _WALL_THICKNESS, height), tile=rng.uniform(0.6, 1.5))
    wall = wall.moved(from_Rt(t=(0, half_width + _WALL_THICKNESS / 2, 0)))
    walls = []
    for quarter in range(4):
        R = rotation_about([0, 0, quarter * np.pi / 2])
        walls.append(wall.moved(from_Rt(R)))
    return Body(joined(walls), Material(_surface_texture(recipe, _WALL_TEXTURE_PX, rng)))


def _surface_texture(recipe: SurfaceRecipe, side: int, rng: np.random.Generator) -> Array | Path:
    """One of the user's image files, or a procedural texture `side` pixels square."""
    if recipe.textures and (not recipe.kinds or rng.random() < _USER_TEXTURE_PROBABILITY):
        return Path(_choice(recipe.textures, rng))
    return paint_surface(_choice(recipe.kinds, rng), rng, side)


def _environment(prop: Category, floor: Body) -> Body:
    """The user's own room. Without materials of its own, it takes that of the floor it replaces."""
    if prop.materials:
        return Body(prop.instance(), prop.materials, concave=True)
    return Body(prop.instance(), floor.material, concave=True)


def _sample_sky(layout: Layout, recipe: LightRecipe, rng: np.random.Generator) -> Sky:
    hdris: Sequence[Path | str] = _DAYLIGHT_HDRIS if layout in OUTDOOR_LAYOUTS else _BLENDER_HDRIS
    if recipe.hdris:
        hdris = [Path(path) for path in recipe.hdris]
    hdri = _choice(hdris, rng)
    azimuth = rng.uniform(0, 2 * np.pi)
    strength = rng.uniform(0.5, 1.3)
    return Sky(hdri, azimuth, strength)


def _sample_lamp(rng: np.random.Generator) -> Lamp:
    azimuth = rng.uniform(0, 2 * np.pi)
    elevation = rng.uniform(0.5, 1.5)
    warmth = rng.uniform(-0.15, 0.3)
    colour = np.array([1 + warmth, 1, 1 - warmth]) / (1 + abs(warmth))
    strength = rng.uniform(0.5, 3.5)
    angular_diameter = rng.uniform(0.05, 0.7)
    return Lamp(direction(azimuth, elevation), colour, strength, angular_diameter)


def _count_between(bounds: tuple[int, int], rng: np.random.Generator) -> int:
    """A uniform integer from a range that includes both its ends."""
    low, high = bounds
    return int(rng.integers(low, high + 1))


def _choice(items: Sequence[_T], rng: np.random.Generator) -> _T:
    """A uniform choice. `rng.choice` would first make an array of the items."""
    return items[rng.integers(len(items))]
