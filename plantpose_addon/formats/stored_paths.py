"""Paths as our files hold them, so that they survive when a parent folder is moved or sent."""

import os
from pathlib import Path
from urllib.parse import quote, unquote

# JSON cannot hold a name that is not UTF-8. No normalised path has two slashes in this place.
_ENCODED = "percent-encoded://"


def store_path(path: Path, folder: Path) -> str:
    """The text for `path` in a file that lies in `folder`.

    It is relative, with forward slashes. Only a path on another drive is absolute.
    """
    real_path = path.resolve()
    # A link inside the parent folder moves with it, so the route as it was spelt may be the better.
    routes = [_route(path, folder), _route(real_path, folder.resolve())]
    sound_routes = [route for route in routes if (folder.resolve() / route).resolve() == real_path]
    nearest = min(sound_routes, key=lambda route: route.parts.count(os.pardir))
    return encode_name(nearest.as_posix())


def restore_path(text: str, folder: Path) -> Path:
    """The absolute path that `text` means in a file in `folder`. The text may be absolute too."""
    path = Path(decode_name(text))
    if path.is_absolute():
        return path
    return Path(os.path.normpath(folder.resolve() / path))


def encode_name(name: str) -> str:
    """A file's name or path as text that JSON can hold. One that is UTF-8 stays as it is."""
    try:
        name.encode()
    except UnicodeEncodeError:
        return _ENCODED + quote(name, errors="surrogatepass")
    return name


def decode_name(text: str) -> str:
    """The name or path that `encode_name` was given."""
    if text.startswith(_ENCODED):
        return unquote(text.removeprefix(_ENCODED), errors="surrogatepass")
    return text


def _route(path: Path, folder: Path) -> Path:
    try:
        return Path(os.path.relpath(path, folder))
    except ValueError:  # They are on different drives.
        return path.absolute()
