"""Giving a fruit that is open in Blender skins of its own, and a stem."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bpy.types import Object
from msgspec import structs

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.shape.category import Category
from ...core.shape.scanned import scanned_category
from ...core.texture.palette import Palette
from ...core.texture.scanned_skins import picture_colours, scanned_look, varied_skins
from ...core.texture.skin import Skin
from ...core.texture.surface_colours import SurfaceColours
from ...scene.authoring import own_skins, repairs, skin_preview
from ...scene.authoring.fruit_objects import read_category, read_skins
from ...scene.authoring.stored_values import ANY_SKIN, EDITED_SKINS
from ...scene.colour_sampling import sample_colours
from ...scene.cursor import show_progress
from ..photo_palettes import choose_photos, photo_palettes

# What a mesh without colours starts from.
_PLAIN = Palette(ground=(214, 170, 60))


def start_editing(fruit: Object) -> None:
    """Give a fruit skins to edit: those that it had, its preset's, or else its own texture."""
    if fruit.plantpose.skins.entries:
        fruit.plantpose.look = EDITED_SKINS
        return
    _add(fruit, _skins_for(fruit) or (_PLAIN.skin(read_category(fruit).name),))


def with_skins(category: Category, fruit: Object) -> Category:
    """A fruit's category, with skins in the colours of its own materials if it has no others."""
    return replace(category, traits=structs.replace(category.traits, skins=_skins_for(fruit)))


def add_photo_skins(fruit: Object, sources: Sequence[Path]) -> str:
    """Add a skin in the colours of each photo, or of some in a folder. Returns a message."""
    photos = [photo for each in sources for photo in choose_photos(each)]
    palettes, faults = photo_palettes(photos, lambda step: show_progress(step.done / step.total))
    name = read_category(fruit).name
    skins = [palette.skin(name) for palette in palettes]
    if fruit.plantpose.look != ANY_SKIN and read_skins(fruit):
        skins = [_recoloured(_chosen_skin(fruit), skin) for skin in skins]
    _add(fruit, skins)
    count = "1 skin" if len(palettes) == 1 else f"{len(palettes)} skins"
    return " ".join([f"Added {count}.", *faults])


def copy_skin(fruit: Object) -> None:
    """Add a copy of the chosen skin."""
    _add(fruit, [_chosen_skin(fruit)])


def remove_skin(fruit: Object) -> None:
    """Remove the chosen skin, unless it is the last."""
    settings = fruit.plantpose.skins
    if len(settings.entries) < 2:
        raise PlantPoseError("A fruit needs one skin. Choose another kind of skin under Base Mesh.")
    settings.entries.remove(min(settings.index, len(settings.entries) - 1))
    settings.index = min(settings.index, len(settings.entries) - 1)


def set_stem(fruit: Object, stem: Array | None) -> str:
    """Turn a fruit's mesh so that its axis points to the stem, and return a message.

    `stem` (3,) is in the fruit's frame. Without it, the stem and the symmetry are found.
    """
    old = read_category(fruit)
    show_progress(0.1)
    own_colours = _own_colours(fruit)
    show_progress(0.3)
    new, is_sure = scanned_category(old.mesh, own_colours, name=old.name, scale=1.0, stem=stem)
    show_progress(0.6)
    settings = fruit.plantpose
    # A scan's texture is laid out from the stem, so it is laid out again.
    relaid = replace(old, skin_coordinates=new.skin_coordinates).instance()
    for entry, skin in zip(settings.skins.entries, own_skins.read_skins(fruit), strict=True):
        if skin.picture:
            colours = picture_colours(old.instance(), skin.picture)
            own_skins.replace_picture(entry, scanned_look(relaid, colours).picture)

    repairs.reframe(fruit, new.T_base_source, new.skin_coordinates)
    settings.axis = new.traits.axis
    if stem is not None:
        return "The arrow points to the stem."
    settings.symmetry = new.traits.symmetry
    doubt = "" if is_sure else " Its ends are much alike, so check the arrow."
    return f"Found the stem. Symmetry: {new.traits.symmetry}.{doubt}"


def _skins_for(fruit: Object) -> tuple[Skin, ...]:
    """The skins that a fruit has, or else new ones from its own colours, if they can be read."""
    if skins := read_skins(fruit):
        return skins
    category = read_category(fruit)
    show_progress(0.1)
    colours = _own_colours(fruit)
    if colours is None:
        return ()
    show_progress(0.6)
    return varied_skins(category.name, [scanned_look(category.instance(), colours)], [])


def _chosen_skin(fruit: Object) -> Skin:
    skins = read_skins(fruit)
    if not skins:
        raise PlantPoseError("The fruit has no skin yet. Click Edit Skin first.")
    return skins[min(fruit.plantpose.skins.index, len(skins) - 1)]


def _recoloured(skin: Skin, colours: Skin) -> Skin:
    """A skin with its own stem and marks, in the ramp and blush of another."""
    return structs.replace(
        skin, ramp=colours.ramp, blush=colours.blush, blush_share=colours.blush_share, picture=b""
    )


def _add(fruit: Object, skins: Sequence[Skin]) -> None:
    own_skins.add_skins(fruit, skins)
    fruit.plantpose.look = EDITED_SKINS


def _own_colours(fruit: Object) -> SurfaceColours | None:
    """The colours of the mesh's own materials, whatever skin is shown over them."""
    with skin_preview.set_aside(fruit):
        return sample_colours(fruit.data)
