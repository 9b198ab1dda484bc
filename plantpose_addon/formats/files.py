"""Reading checked documents, and writing files so that none is ever left half written."""

import os
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from filelock import FileLock, Timeout

from ..core.errors import PlantPoseError

Document = TypeVar("Document")

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2 * 1024**3


@contextmanager
def reading(path: Path | str, *faults: type[Exception]) -> Iterator[None]:
    """Turn what goes wrong with a file into a message that names it."""
    malformed: tuple[type[Exception], ...] = (
        ValueError,
        RecursionError,
        msgspec.MsgspecError,
        *faults,
    )
    try:
        yield
    except OSError as error:
        raise PlantPoseError(f"Cannot read {path}: {error.strerror or error}.") from error
    except malformed as error:
        raise PlantPoseError(f"Cannot read {path}: {error}") from error


def read_text(path: Path) -> str:
    require_size(path)
    return path.read_text(encoding="utf-8-sig")


def require_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise PlantPoseError(f"{path} is larger than 2 GB.")


def read_document(path: Path, kind: type[Document]) -> Document:
    """A JSON or TOML file, checked against a type."""
    with reading(path):
        text = read_text(path)
        if not text.strip():
            raise ValueError("it is empty.")
        data = tomllib.loads(text) if path.suffix.lower() == ".toml" else msgspec.json.decode(text)
        version = data.get("format_version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise PlantPoseError(f"{path} has format {version}, which needs a newer PLANTPose.")
    with reading(path, PlantPoseError):
        return msgspec.convert(data, kind, strict=False, str_keys=True)


def checked(settings: Document) -> Document:
    """Settings that were built in code, held to the same limits as those read from a file."""
    try:
        return msgspec.convert(msgspec.to_builtins(settings, enc_hook=_plain), type(settings))
    except msgspec.ValidationError as error:
        raise PlantPoseError(f"Invalid setting: {error}") from error


def json_bytes(document: Any, indent: int = 1) -> bytes:
    """With an indent of 0 all is on one line."""
    return (
        msgspec.json.format(msgspec.json.encode(document, enc_hook=_plain), indent=indent) + b"\n"
    )


def write_file(path: Path, content: bytes) -> None:
    """Replace a file in one step, once its content is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def pack(folder: Path, paths: Iterable[Path]) -> dict[str, bytes]:
    """These files of a folder, by their paths in it."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def claim_folder(folder: Path, marker: str | None = None) -> None:
    """Make an output folder. One that exists must be empty, or ours: holding the file `marker`."""
    folder.mkdir(parents=True, exist_ok=True)
    ours = marker is not None and (folder / marker).exists()
    if not ours and any(not p.name.startswith(".") for p in folder.iterdir()):
        raise PlantPoseError(f"{folder} already holds other files. Choose a new or empty folder.")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """One job at a time writes to a folder. The lock goes with the process, however that ends."""
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise PlantPoseError(f"Another job is writing to {folder}.") from None
    with lock:
        yield


def differences(old: Any, new: Any, name: str = "") -> list[str]:
    """What changed between two settings objects of one type, in words."""
    old, new = msgspec.to_builtins(old), msgspec.to_builtins(new)
    if isinstance(old, dict) and old.keys() == new.keys():
        return [text for key in old for text in differences(old[key], new[key], key)]
    return [] if old == new else [f"{name} was {old}, not {new}"]


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, Path | PlantPoseError) else value.tolist()
