"""The shipped fruit, scene recipes and cameras. Listing them imports nothing heavy."""

from pathlib import Path

from ..core.errors import PlantPoseError

FOLDER = Path(__file__).parent
# Each name that `--model` takes, and its folder.
MODELS = {"banana": "banana"} | dict.fromkeys(("apple", "lime", "apple-lime"), "apple-lime")


def files(kind: str) -> dict[str, Path]:
    """The presets of one kind (`fruit`, `recipes` or `cameras`), by name."""
    return {path.stem: path for path in sorted((FOLDER / kind).glob("*.*"))}


def find(kind: str, source: Path | str) -> Path:
    """A preset's file for its name, or else the path as given, which must exist."""
    known = files(kind)
    if isinstance(source, str) and source in known:
        return known[source]
    if not Path(source).exists():
        raise PlantPoseError(f"{source} is neither a file nor a preset ({', '.join(known)}).")
    return Path(source)
