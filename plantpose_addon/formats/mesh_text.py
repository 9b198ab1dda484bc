"""Mesh files that are text, brought into the plain form that trimesh and Blender both read right.

The text stays bytes, since names and comments may be in any encoding. Faults are `ValueError`.
"""

import codecs
import io
import re
from pathlib import Path

import numpy as np

from ..core.arrays import Array

_OBJ_VERTEX = re.compile(rb"^v +(\S+) +(\S+) +(\S+)", re.MULTILINE)
_OBJ_LIBRARY = re.compile(rb"^mtllib +(.+?) *$", re.MULTILINE)
_OBJ_RELATIVE_FACE = re.compile(rb"\nf [^\n-]*+-")
_OBJ_SHORT_FACE = re.compile(rb"\nf *+\S*+ *+\S*+ *+\n")
_OBJ_ZERO_INDEX = re.compile(rb"\nf(?: ++[^0\s]\S*+)*+ +0[/\s]")
_OBJ_DECIMAL_COMMA = re.compile(rb"\nv [^\n,]*+,.*")
# A texture's statement with its options, and then its file.
_MTL_TEXTURE = re.compile(
    rb"^((?:map_\w+|bump|refl) +(?:-(?:type|imfchan) +\w+ +|-\w+(?: +(?:[-+.\d]+|on|off))+ +)*)"
    rb"(.+?) *$",
    re.MULTILINE | re.IGNORECASE,
)
_XYZ_POINT = re.compile(r'"?[-+]?(\d|[.,]\d|nan|inf)\S*?([ ,;]+\S+?){2}', re.IGNORECASE)


def is_plain(content: bytes) -> bool:
    """Whether a text has no byte order mark, and no line that ends in a carriage return alone."""
    has_mark = content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return not has_mark and content.count(b"\r") == content.count(b"\r\n")


def plain_lines(content: bytes) -> bytes:
    """A text without a byte order mark, tabs, indents or empty lines, and with Unix line ends."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16").encode()
    content = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").rstrip(b"\x1a")
    content = content.translate(bytes.maketrans(b"\r\t", b"\n ")).replace(b"\xc2\xa0", b" ")
    return re.sub(rb"\n[ \n]+", b"\n", content).strip() + b"\n"


def plain_obj(content: bytes) -> bytes:
    """An OBJ file's `plain_lines`, without comments, and with indices that count from the start."""
    content = b"\n" + plain_lines(content).replace(b"\\\n", b" ")
    content = re.sub(rb"#(?<=\s#).*", b"", content)
    if comma := _OBJ_DECIMAL_COMMA.search(content):
        shown = comma[0].strip().decode("latin-1")
        raise ValueError(f"the line {shown!r} has commas. Save it with decimal points and spaces.")
    if _OBJ_SHORT_FACE.search(content):
        raise ValueError("a face has fewer than three corners, so it is cut short or damaged.")
    if _OBJ_ZERO_INDEX.search(content):
        raise ValueError("a face has the index 0, but OBJ counts its vertices from 1.")
    if not _OBJ_RELATIVE_FACE.search(content):
        return content

    # A negative index counts back from its own line, but trimesh counts from the file's end.
    counts = {b"v": 0, b"vt": 0, b"vn": 0}
    lines = content.split(b"\n")
    for number, line in enumerate(lines):
        keyword, _, rest = line.partition(b" ")
        if keyword in counts:
            counts[keyword] += 1
        elif keyword == b"f":
            corners = [_absolute_corner(corner, list(counts.values())) for corner in rest.split()]
            lines[number] = b" ".join([keyword, *corners])
    return b"\n".join(lines)


def copy_obj(path: Path, folder: Path, origin: Array) -> Path:
    """Write a `plain_obj` about another origin (3,) into a folder, with its materials."""

    def moved(vertex: re.Match[bytes]) -> bytes:
        return b"v %.9g %.9g %.9g" % tuple(np.array(vertex.groups(), float) - origin)

    content = plain_obj(path.read_bytes())
    if origin.any():
        content = _OBJ_VERTEX.sub(moved, content)
    names = [name.decode(errors="surrogateescape") for name in _OBJ_LIBRARY.findall(content)]
    libraries = [path.parent / name.strip('"') for name in names] + [path.with_suffix(".mtl")]
    materials = [_with_absolute_textures(each) for each in libraries if each.is_file()]

    # Blender reads the library that has the OBJ file's name.
    copy = folder / path.name
    copy.write_bytes(_OBJ_LIBRARY.sub(b"", content))
    copy.with_suffix(".mtl").write_bytes(b"".join(dict.fromkeys(materials)))
    return copy


def read_xyz(content: bytes) -> Array:
    """The points (N, 3) in the first three columns, or in those that a heading calls X, Y and Z.

    Columns are divided by semicolons, spaces or commas. A title or a count may come first.
    """
    lines = plain_lines(content).decode("latin-1").replace('"', "").split("\n")
    lines = [line for line in lines if line.strip(" ,;")]
    start = next((index for index, line in enumerate(lines) if _XYZ_POINT.match(line)), None)
    if start is None:
        raise ValueError("it holds no lines of x, y and z.")
    heading = re.findall(r"[^ ,;/#]+", lines[start - 1].lower()) if start else []
    columns = [heading.index(axis) for axis in "xyz"] if {*"xyz"} <= {*heading} else [0, 1, 2]

    rows = [line.partition("#")[0] for line in lines[start:] if not line.startswith(("#", "//"))]
    # Where something else divides the columns, a comma is a decimal one.
    has_other_divider = ";" in rows[0] or re.search(r"[^ ,] +[^ ,]", rows[0])
    text = "\n".join(rows)
    if has_other_divider and "," in text and "." in text:
        raise ValueError("its numbers have both commas and points. Save it with points alone.")
    text = text.replace(",", "." if has_other_divider else " ").replace(";", " ")
    counts = {len(row.split()) for row in text.split("\n")}
    if len(counts) > 1:
        raise ValueError(f"its lines have from {min(counts)} to {max(counts)} values.")
    return np.loadtxt(io.StringIO(text), usecols=columns, ndmin=2)


def _absolute_corner(corner: bytes, counts: list[int]) -> bytes:
    """A corner such as `-1/-1/-1`, given how many of each kind the file has had so far."""
    indices = corner.split(b"/")
    for place, (index, count) in enumerate(zip(indices, counts, strict=False)):
        if index.startswith(b"-"):
            if -int(index) > count:
                raise ValueError("a face refers to a vertex before the first.")
            indices[place] = b"%d" % (count + 1 + int(index))
    return b"/".join(indices)


def _with_absolute_textures(library: Path) -> bytes:
    def absolute(texture: re.Match[bytes]) -> bytes:
        name = texture[2].decode(errors="surrogateescape").strip('"').replace("\\", "/")
        return texture[1] + bytes(library.absolute().parent / name)

    return _MTL_TEXTURE.sub(absolute, plain_lines(library.read_bytes()))
