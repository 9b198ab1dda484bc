"""The rule for output folders: a job writes only into an empty folder, or one proved its own."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from ..core.errors import PlantPoseError
from .files import LOCK, Document, read_document

STAGING = ".staging"

_MAX_CHANGES_SHOWN = 4
_SYSTEM_LITTER = ("thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Marker(Generic[Document]):
    """The file by which a kind of job knows its folders, and the type that it must parse as.

    The type needs required fields that another program's file of that name would not have.
    """

    name: str
    kind: type[Document]


def check_folder(
    folder: Path, marker: Marker[Document] | None = None, *, parameter: str = "out"
) -> Document | None:
    """Refuse an output folder that is not new, empty or proved by `marker`. Nothing is changed.

    Returns the marker's document, or None for a new or empty folder. `parameter` is the job's
    keyword for the folder.
    """
    refuse_file(folder, parameter=parameter)
    if not folder.exists():
        return None
    if marker is not None and (folder / marker.name).exists():
        try:
            return read_document(folder / marker.name, marker.kind)
        except PlantPoseError as error:
            raise PlantPoseError(
                f"{folder} holds a {marker.name} that this job did not write, or that is damaged "
                f"({error.message.rstrip('.')}). Choose a new or empty folder.",
                parameters=[parameter],
            ) from error
    if any(_occupies(path) for path in folder.iterdir()):
        raise PlantPoseError(
            f"{folder} already holds other files. Choose a new or empty folder.",
            parameters=[parameter],
        )
    return None


def claim_folder(
    folder: Path, marker: Marker[Document] | None = None, *, parameter: str = "out"
) -> Document | None:
    """Do as `check_folder` does, and then make the folder."""
    earlier = check_folder(folder, marker, parameter=parameter)
    folder.mkdir(parents=True, exist_ok=True)
    return earlier


def refuse_file(folder: Path, *, parameter: str = "out") -> None:
    """Refuse a path that cannot be a folder, as it or a parent is a file or a broken link."""
    for path in (folder, *folder.parents):
        if path.is_dir():
            return
        if path.exists():
            raise PlantPoseError(f"{path} is a file, not a folder.", parameters=[parameter])
        if path.is_symlink():
            raise PlantPoseError(f"{path} is a link that leads nowhere.", parameters=[parameter])


def require_no_changes(folder: Path, changes: list[str]) -> None:
    """Refuse to resume the job in a folder if there are phrases for settings that differ."""
    if changes:
        listed = "; ".join(changes[:_MAX_CHANGES_SHOWN])
        raise PlantPoseError(
            f"{folder} was made with other settings: {listed}. "
            "Use the same ones to resume it, or choose a new folder.",
            parameters=["out"],
        )


def _occupies(path: Path) -> bool:
    """Whether an entry of a folder without a marker stands in a job's way.

    Hidden ones, such as `.git`, are left alone. The two names that jobs use are the exceptions.
    """
    name = path.name.lower()
    if name == LOCK:
        return not path.is_file() or path.stat().st_size > 0
    if name == STAGING:
        return True
    return not name.startswith(".") and name not in _SYSTEM_LITTER
