"""Telling a JSON file of ours from another tool's file of the same name."""

from pathlib import Path

from msgspec import Struct

from .files import read_document


class _AnyDocument(Struct):
    format_version: int | None = None


def is_own_document(path: Path) -> bool:
    """Whether there is a file with a format version. One that is damaged is refused."""
    if not path.is_file():
        return False
    document: object = read_document(path, _AnyDocument | list)  # type: ignore[arg-type]
    return isinstance(document, _AnyDocument) and document.format_version is not None
