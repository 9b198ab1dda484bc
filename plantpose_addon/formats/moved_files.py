"""Finding the files that one of our documents refers to, after its folder has been moved."""

import os
from pathlib import Path, PureWindowsPath

from .stored_paths import decode_name, encode_name, restore_path

# How many parents of a document's folder may have moved with it.
_MAX_LEVELS_UP = 3


def home_of(folder: Path) -> str:
    """What a document stores so that its relative paths hold if its folder moves alone."""
    return encode_name(str(folder.resolve().parent))


def find_file(text: str, folder: Path, home: str | None = None) -> Path:
    """The first of `places` that has a file, or else the place that a message should name."""
    candidates = places(text, folder, home)
    return next((path for path in candidates if is_there(path)), candidates[0])


def places(text: str, folder: Path, home: str | None = None) -> list[Path]:
    """Where a stored path may lead, the likeliest first.

    Args:
        text: The path as a document holds it. Those of 0.3.0 are absolute, and are spelt as the
            system that wrote them spells paths.
        folder: The folder that the document is in now.
        home: What `home_of` gave when the document was written.
    """
    stored = restore_path(text, folder)
    if home is not None:
        return [stored, restore_path(text, Path(decode_name(home), folder.name))]
    if is_there(stored):
        return [stored]
    if PureWindowsPath(text).root:
        moved = find_moved(text, folder)
        return [Path(text.replace("\\", "/")) if moved is None else moved]
    return [restore_path(text.replace("\\", "/"), folder)]


def find_moved(absolute: str, folder: Path) -> Path | None:
    """The file that had this path before it moved together with `folder`, unless that is unclear.

    The end of the path is looked for in the folder and in its parents. Of several files, one
    counts only if it shares more of the path than any other, and lies no farther away.
    """
    # Windows's paths are split at either kind of slash.
    names = PureWindowsPath(absolute).parts[1:]
    folder = Path(os.path.normpath(folder.absolute()))
    levels: dict[Path, int] = {}
    shared: dict[Path, int] = {}
    for level, root in enumerate([folder, *folder.parents[:_MAX_LEVELS_UP]]):
        # Far from the folder, a bare name proves too little.
        for count in range(max(1, level), len(names) + 1):
            path = root.joinpath(*names[-count:])
            if is_there(path):
                levels.setdefault(path, level)
                shared[path] = count

    for path in levels:
        others = levels.keys() - {path}
        if all(shared[path] > shared[other] and levels[path] <= levels[other] for other in others):
            return path
    return None


def is_there(path: Path) -> bool:
    """Whether a file can be reached. `Path.is_file` raises for one in a colleague's home folder."""
    return os.path.isfile(path)  # noqa: PTH113
