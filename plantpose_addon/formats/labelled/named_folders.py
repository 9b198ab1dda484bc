"""Photos without label files, whose folders' names say what they show."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...core.errors import PlantPoseError
from .photo_set import Content, LabelledPhoto, PhotoSet
from .pixels import inspect_photo, is_clear_in_places, read_cut_out, read_reduced

NO_FRUIT_FOLDERS = (
    "no-fruit",
    "backgrounds",
    "background",
    "negatives",
    "foliage",
    "other-produce",
)
CUT_OUT_FOLDER = "cut-outs"

_THUMBNAIL_SIDE_PX = 128


def plain_name(name: str) -> str:
    """A name without its case and separators, so that `No_Fruit` is `no-fruit`."""
    return re.sub(r"[\s_-]", "", name.casefold())


def read_named_folder(
    folder: Path, files: Sequence[Path], folder_names: Sequence[str], kinds: Iterable[str]
) -> list[PhotoSet]:
    """The sets that a folder's photos make, or none if no name says what they show.

    `folder_names` are those of the folder and of the parents that count, and `kinds` the names
    that stand for fruit.
    """
    words = {plain_name(name) for name in folder_names}
    named_kinds = list(
        {plain_name(kind): kind for kind in kinds if plain_name(kind) in words}.values()
    )
    no_fruit = [name for name in NO_FRUIT_FOLDERS if plain_name(name) in words][:1]
    meanings = named_kinds + no_fruit
    if len(meanings) > 1:
        raise PlantPoseError(
            f"The path {folder} says both {meanings[0]} and {meanings[1]}. Rename one folder."
        )
    if not meanings:
        return []

    photos: dict[Content, list[LabelledPhoto]] = {}
    skipped = []
    for path in files:
        try:
            size, _ = inspect_photo(path)
            content: Content = "no fruit"
            if named_kinds:
                content = _content_of(path, is_declared=plain_name(CUT_OUT_FOLDER) in words)
            photos.setdefault(content, []).append(LabelledPhoto(path, size))
        except PlantPoseError as error:
            skipped.append(error.message)
    sets = [PhotoSet(folder, content, named_kinds, members) for content, members in photos.items()]
    if not sets:
        sets.append(PhotoSet(folder, "kind", named_kinds, photos=[]))
    sets[0].skipped.extend(skipped)
    return sets


def _content_of(path: Path, *, is_declared: bool) -> Content:
    """White may be a table under several fruit, so it makes a cut-out only where that is said."""
    if not is_declared:
        may_be_clear = path.suffix.lower() not in (".jpg", ".jpeg")
        if not (may_be_clear and is_clear_in_places(read_reduced(path, _THUMBNAIL_SIDE_PX))):
            return "kind"
    read_cut_out(path)
    return "cut-outs"
