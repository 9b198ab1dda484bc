"""The parts of our self-contained HTML reports: the page, tables and line charts."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

import numpy as np

from ...core.arrays import Array

Line = tuple[str, tuple[int, int, int], Array, Array]
_WIDTH, _HEIGHT, _LEFT, _BOTTOM = 330, 210, 38, 36


def page(title: str, parts: Sequence[str]) -> bytes:
    template = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.substitute(title=escape(title), body="\n".join(parts)).encode()


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row and the first column are headers."""
    head = "".join(f"<th>{escape(cell)}</th>" for cell in rows[0])
    body = "".join(
        f"<tr><th>{escape(row[0])}</th>"
        f"{''.join(f'<td>{escape(cell)}</td>' for cell in row[1:])}</tr>"
        for row in rows[1:]
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def bullets(texts: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in texts)}</ul>"


def swatch(name: str, colour: tuple[int, int, int]) -> str:
    return f'<span class="key"><i style="background:rgb{colour}"></i>{escape(name)}</span>'


def chart(lines: Sequence[Line], x_label: str, y_label: str, y_top: float | None = None) -> str:
    """Both axes start at 0."""
    x_top = _round_up(max(float(x.max(initial=0)) for _, _, x, _ in lines))
    y_top = y_top or _round_up(max(float(y.max(initial=0)) for _, _, _, y in lines))
    width, height = _WIDTH - _LEFT - 14, _HEIGHT - _BOTTOM - 8
    parts = []
    for share in np.linspace(0, 1, 5):
        x, y = _LEFT + share * width, 8 + (1 - share) * height
        parts += [
            f'<path class="grid" d="M{_LEFT} {y:.1f}h{width}M{x:.1f} 8v{height}"/>',
            f'<text x="{_LEFT - 4}" y="{y + 4:.1f}" text-anchor="end">{share * y_top:g}</text>',
            f'<text x="{x:.1f}" y="{height + 22}" text-anchor="middle">{share * x_top:g}</text>',
        ]
    for name, colour, xs, ys in lines:
        places = zip(_LEFT + xs / x_top * width, 8 + (1 - ys / y_top) * height, strict=True)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        parts.append(
            f'<polyline points="{points}" stroke="rgb{colour}">'
            f"<title>{escape(name)}</title></polyline>"
        )
    parts.append(
        f'<text x="{_LEFT + width / 2}" y="{_HEIGHT - 1}" text-anchor="middle">'
        f"{escape(x_label)}</text>"
    )
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT + 3}" role="img">{"".join(parts)}</svg>'
    return f"<figure><figcaption>{escape(y_label)}</figcaption>{svg}</figure>"


def _round_up(value: float) -> float:
    power = 10.0 ** np.floor(np.log10(max(value, 1e-9)))
    return float(
        power * next(step for step in (1, 1.2, 1.6, 2, 4, 6, 8, 10) if step * power >= value)
    )
