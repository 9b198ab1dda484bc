"""Listing a dataset's files in a fixed order, without hidden ones."""

from pathlib import Path

from ..files import reading
from ..imaging import images

_SYSTEM_LITTER = ("thumbs.db", "desktop.ini", "__macosx")


def entries(folder: Path) -> list[Path]:
    """A folder's files and folders, without a link that leads back up to it."""
    with reading(folder):
        paths = sorted(folder.iterdir())
    return [
        path
        for path in paths
        if not path.name.startswith(".")
        and path.name.lower() not in _SYSTEM_LITTER
        and not (path.is_symlink() and folder.resolve().is_relative_to(path.resolve()))
    ]


def is_photo(path: Path) -> bool:
    """Whether a file's name is that of a photo."""
    return path.suffix.lower() in images.SUFFIXES


def photos_under(folder: Path) -> list[Path]:
    """The photos in a folder and all of its subfolders."""
    photos = []
    for path in entries(folder):
        if path.is_dir():
            photos += photos_under(path)
        elif is_photo(path):
            photos.append(path)
    return photos
