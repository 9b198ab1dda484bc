"""The geometry in a PLY file.

trimesh refuses binary files that mix triangles and quads, which Blender writes, and takes a text
file that is cut short for a whole one. Faults are raised as `ValueError`.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.geometry.mesh import Mesh
from .mesh_text import plain_lines

_Kind = np.dtype[Any]

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
# NumPy knows the format's other names, such as `uint8` and `float32`, as they are.
_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
_END_OF_HEADER = re.compile(rb"^[ \t]*end_header[ \t]*\r?(\n|\Z)", re.MULTILINE)
_COLOUR_LINE = re.compile(rb"property\s+\w+\s+(diffuse_)?red\b|comment\s+TextureFile")
_INDEX_NAMES = ("vertex_indices", "vertex_index")
_CUT_SHORT = "it holds less than its header says, so it is cut short or damaged."


@dataclass(frozen=True)
class _Property:
    """A number of the type `kind`, or a list of them if it has a type for its length."""

    name: str
    kind: _Kind
    length_kind: _Kind | None


@dataclass(frozen=True)
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)


def _is_text(content: bytes) -> bool:
    """Whether a PLY file's body is text."""
    return not re.search(rb"^[ \t]*format[ \t]+binary", content[:4096], re.MULTILINE)


def plain_ply(content: bytes) -> bytes:
    """A file's `plain_lines` without trailing spaces if it is text, and otherwise its bytes."""
    if not _is_text(content):
        return content
    return re.sub(rb" +\n", b"\n", plain_lines(content))


def is_coloured(content: bytes) -> bool:
    """Whether a file's header lists colours or names a texture."""
    header = _END_OF_HEADER.split(content, maxsplit=1)[0]
    return bool(_COLOUR_LINE.search(header))


def read_ply(content: bytes) -> Mesh:
    """A file's vertices in their order, and its polygons as triangles."""
    end = _END_OF_HEADER.search(content)
    if not content.startswith(b"ply") or not end:
        raise ValueError("it has no PLY header.")
    elements = _read_header(content[: end.start()].decode("latin-1"))
    body = content[end.end() :]
    as_text = _is_text(content)
    if as_text:
        # As doubles, the numbers of a text are read in the same way as a binary body.
        body = _text_numbers(body, elements).tobytes()

    tables = {}
    offset = 0
    for element in elements:
        stored = _as_doubles(element) if as_text else element
        tables[element.name], offset = _read_element(stored, body, offset)
    if body[offset:].strip(b"\0\r\n\x1a "):
        raise ValueError("it holds more than its header says.")
    if not tables.get("vertex"):
        raise ValueError("it holds no faces and no points.")

    vertices = np.vstack([_positions(rows) for rows in tables["vertex"]])
    mesh = Mesh(vertices, _triangles(tables.get("face", [])))
    if as_text and _has_float_positions(elements) and not mesh.needs_doubles():
        # Text with more digits than its type can hold keeps them only where they matter.
        return mesh.with_vertices(vertices.astype(np.float32).astype(float))
    return mesh


def _read_header(text: str) -> list[_Element]:
    byte_order = "="
    elements: list[_Element] = []
    for line in text.split("\n"):
        match line.split():
            case ["format", name, _] if name in _BYTE_ORDERS:
                byte_order = _BYTE_ORDERS[name]
            case ["element", name, count] if count.isdecimal():
                elements.append(_Element(name, int(count)))
            case ["property", "list", length_kind, kind, name] if elements:
                kinds = _dtype(kind, byte_order), _dtype(length_kind, byte_order)
                elements[-1].properties.append(_Property(name, *kinds))
            case ["property", kind, name] if elements:
                elements[-1].properties.append(_Property(name, _dtype(kind, byte_order), None))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header has the faulty line {line.strip()!r}.")
    return elements


def _dtype(name: str, byte_order: str) -> _Kind:
    if name not in _TYPES and not re.fullmatch(r"u?int(8|16|32|64)|float(32|64)", name):
        raise ValueError(f"its header has the unknown type {name!r}.")
    return np.dtype(byte_order + np.dtype(_TYPES.get(name, name)).str[1:])


def _text_numbers(body: bytes, elements: list[_Element]) -> Array:
    lines = [line for line in body.splitlines() if line.strip()]
    if len(lines) < sum(element.count for element in elements if element.properties):
        raise ValueError(_CUT_SHORT)
    try:
        return np.fromiter((float(word) for line in lines for word in line.split()), float)
    except ValueError as error:
        word = str(error).partition(": b")[2]
        raise ValueError(f"{word} is not a number such as 1.5.") from error


def _as_doubles(element: _Element) -> _Element:
    double = np.dtype(float)
    properties = [
        _Property(each.name, double, None if each.length_kind is None else double)
        for each in element.properties
    ]
    return _Element(element.name, element.count, properties)


def _read_element(element: _Element, body: bytes, offset: int) -> tuple[list[Array], int]:
    """An element's rows as one table for each layout of its lists, and the offset after them."""
    if not element.count or not element.properties:
        return [], offset
    lengths, size = _row_layout(element, body, offset)
    end = offset + element.count * size
    if end <= len(body):
        rows = np.frombuffer(body, _row_type(element, lengths), element.count, offset)
        lists = [each.name for each in element.properties if each.length_kind is not None]
        if all((rows[f"{name} length"] == rows[f"{name} length"][0]).all() for name in lists):
            return [rows], end
    if not lengths:
        raise ValueError(_CUT_SHORT)

    by_layout: dict[tuple[int, ...], bytearray] = {}
    for _ in range(element.count):
        lengths, size = _row_layout(element, body, offset)
        by_layout.setdefault(lengths, bytearray()).extend(body[offset : offset + size])
        offset += size
    tables = [np.frombuffer(data, _row_type(element, key)) for key, data in by_layout.items()]
    return tables, offset


def _row_layout(element: _Element, body: bytes, offset: int) -> tuple[tuple[int, ...], int]:
    """The lengths of the lists in the row at `offset`, and the row's size in bytes."""
    lengths = []
    end = offset
    for each in element.properties:
        if each.length_kind is None:
            end += each.kind.itemsize
            continue
        if end + each.length_kind.itemsize > len(body):
            raise ValueError(_CUT_SHORT)
        length = np.frombuffer(body, each.length_kind, 1, end).item()
        if length < 0 or length % 1:
            raise ValueError(f"a list of {each.name} cannot be {length} long.")
        lengths.append(int(length))
        end += each.length_kind.itemsize + int(length) * each.kind.itemsize
    if end > len(body):
        raise ValueError(_CUT_SHORT)
    return tuple(lengths), end - offset


def _row_type(element: _Element, lengths: tuple[int, ...]) -> _Kind:
    remaining = iter(lengths)
    fields: list[tuple[str, _Kind]] = []
    for each in element.properties:
        if each.length_kind is None:
            fields.append((each.name, each.kind))
        else:
            fields.append((f"{each.name} length", each.length_kind))
            fields.append((each.name, np.dtype((each.kind, (next(remaining),)))))
    return np.dtype(fields)


def _positions(rows: Array) -> Array:
    if not {"x", "y", "z"} <= set(rows.dtype.names or ()):
        raise ValueError("its vertices have no x, y and z.")
    return np.column_stack([rows[axis].astype(float) for axis in "xyz"])


def _has_float_positions(elements: list[_Element]) -> bool:
    vertex = next(element for element in elements if element.name == "vertex")
    return any(each.name == "x" and each.kind == np.float32 for each in vertex.properties)


def _triangles(tables: list[Array]) -> Array:
    """A fan of triangles (F, 3) for each polygon."""
    triangles = [np.zeros((0, 3), int)]
    for rows in tables:
        names = [name for name in _INDEX_NAMES if name in (rows.dtype.names or ())]
        if not names:
            raise ValueError("its faces have no vertex_indices.")
        polygons = rows[names[0]]
        if polygons.dtype.kind == "f" and (polygons % 1).any():
            raise ValueError("its faces' indices are not whole numbers.")
        for corner in range(1, polygons.shape[1] - 1):
            triangles.append(polygons[:, [0, corner, corner + 1]].astype(int))
    return np.vstack(triangles)
