"""The colours of the fruit in a user's photos."""

from pathlib import Path

import numpy as np

from ..core.errors import PlantPoseError
from ..core.texture.palette import Palette, fruit_colours, palette_of
from ..formats.imaging.frame_files import photos_in
from ..formats.imaging.images import read_photo
from .progress import Progress, Report, silent

MAX_PHOTOS = 12


def choose_photos(source: Path) -> list[Path]:
    """One photo, or at most `MAX_PHOTOS` from all through a folder or else its subfolders."""
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise PlantPoseError(f"Cannot read {source}: no such folder.", parameters=["photos"])
    photos = photos_in(source) or photos_in(source / "rgb")
    if not photos:
        folders = sorted(path for path in source.glob("[!.]*") if path.is_dir())
        photos = [photo for folder in folders for photo in photos_in(folder)]
    if not photos:
        raise PlantPoseError(f"{source} holds no photos.", parameters=["photos"])
    chosen = np.linspace(0, len(photos) - 1, min(len(photos), MAX_PHOTOS)).round().astype(int)
    return [photos[index] for index in chosen]


def photo_palettes(photos: list[Path], report: Report = silent) -> tuple[list[Palette], list[str]]:
    """The palette of each photo's fruit, and why each other photo could not be read."""
    palettes = []
    faults = []
    for done, photo in enumerate(photos):
        report(Progress(done, len(photos)))
        try:
            palettes.append(palette_of(fruit_colours(read_photo(photo))))
        except PlantPoseError as error:
            faults.append(error.message)
    if faults and not palettes:
        raise PlantPoseError(faults[0], parameters=["photos"])
    return palettes, faults
