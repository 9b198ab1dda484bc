"""Reading BOP's results CSV, also as spreadsheets save it."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...core.arrays import Array
from ...core.geometry.transforms import from_Rt, is_rigid, nearest_rotation
from ..files import read_text, reading
from .rigid_model import AnyEstimate, RigidModel, rigid_estimate

_COLUMNS = ("scene_id", "im_id", "obj_id", "score", "R", "t")
# Spreadsheets save with semicolons or tabs in some countries, and then with decimal commas.
_DELIMITERS = ",;\t"
_BLANK_LINE_CHARACTERS = ' \t\r\n,;"'


def read_bop_results(path: Path) -> dict[tuple[int, int], list[AnyEstimate]]:
    """The estimates in each image, by its scene id and image id."""
    images: dict[tuple[int, int], list[AnyEstimate]] = {}
    with reading(path, csv.Error):
        columns, rows = _read_table(read_text(path))
        for line_number, row in rows:
            try:
                ids, estimate = _parse_row([row[column] for column in columns])
            except (ValueError, IndexError):
                raise ValueError(
                    f"line {line_number} must hold three ids, a score, a rotation of 9 numbers "
                    "and a translation of 3."
                ) from None
            images.setdefault(ids, []).append(estimate)
    return images


def _read_table(text: str) -> tuple[list[int], Iterator[tuple[int, list[str]]]]:
    """The place of each of `_COLUMNS`, and each row of cells with its line's number.

    Lines before the header are skipped. With no header, the columns are in BOP's order.
    """
    lines = {
        number: line
        for number, line in enumerate(text.splitlines(), start=1)
        if line.strip(_BLANK_LINE_CHARACTERS)
    }
    if not lines:
        raise ValueError("it is empty.")
    header_number = next((n for n, line in lines.items() if "scene_id" in line.lower()), None)
    if header_number is not None:
        lines = {number: line for number, line in lines.items() if number >= header_number}

    delimiter = max(_DELIMITERS, key=lines[min(lines)].count)
    cells = csv.reader(lines.values(), delimiter=delimiter, skipinitialspace=True)
    rows = zip(lines, cells, strict=False)
    if header_number is None:
        return list(range(len(_COLUMNS))), rows

    _, header = next(rows)
    names = [name.strip().lower() for name in header]
    for column in _COLUMNS:
        if column.lower() not in names:
            raise ValueError(f"it has no column {column}. BOP's are {','.join(_COLUMNS)},time.")
    return [names.index(column.lower()) for column in _COLUMNS], rows


def _parse_row(cells: list[str]) -> tuple[tuple[int, int], AnyEstimate]:
    """The image's ids and the estimate, from cells in the order of `_COLUMNS`."""
    numbers = [np.array(cell.replace(",", ".").split(), float) for cell in cells]
    scene_id, image_id, obj_id, score, R, t_mm = numbers
    T = from_Rt(R.reshape(3, 3), t_mm.reshape(3) / 1000)
    if not is_rigid(T) or not np.isfinite(score.item()):
        raise ValueError
    T[:3, :3] = nearest_rotation(T[:3, :3])
    estimate = rigid_estimate(RigidModel(_integer(obj_id)), T, score.item())
    return (_integer(scene_id), _integer(image_id)), estimate


def _integer(value: Array) -> int:
    if not float(value.item()).is_integer():
        raise ValueError
    return int(value.item())
