"""The parts of our self-contained HTML reports: the page, tables and line charts."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

import numpy as np

from ...core.arrays import Array
from .markup import Table

# A line of a chart: its name, its colour, its x values (N,) and its y values (N,).
Line = tuple[str, tuple[int, int, int], Array, Array]

# A chart's size, and the place and size of its plot, in SVG units.
_WIDTH = 330
_HEIGHT = 213
_PLOT_LEFT = 38
_PLOT_TOP = 8
_PLOT_WIDTH = 278
_PLOT_HEIGHT = 166
_X_TICK_BASELINE = _PLOT_TOP + _PLOT_HEIGHT + 14
_X_LABEL_BASELINE = _HEIGHT - 4

_TICKS = 5
# An axis ends at one of these times a power of ten, so that its ticks are round numbers.
_ROUND_LIMITS = (1, 1.2, 1.6, 2, 4, 6, 8, 10)


def page(title: str, parts: Sequence[str]) -> bytes:
    """A whole page, whose body is these pieces of HTML."""
    template = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.substitute(title=escape(title), body="\n".join(parts)).encode()


def table(rows: Sequence[Sequence[str]]) -> str:
    """A table of plain text. The first row and the first column are headers."""
    head = _elements("th", rows[0])
    body = ""
    for row in rows[1:]:
        body += f"<tr>{_elements('th', row[:1])}{_elements('td', row[1:])}</tr>"
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def captioned_table(content: Table) -> str:
    """A table after its caption, with its spans and its bold cells."""

    def line(row: int) -> str:
        cells = []
        for column, text in enumerate(content.rows[row]):
            is_name = column < content.name_columns
            tag = "th" if is_name or row == 0 else "td"
            style = ' class="name"' if is_name else ""
            shown = f"<b>{escape(text)}</b>" if (row, column) in content.bold else escape(text)
            cells.append(f"<{tag}{style}>{shown}</{tag}>")
        return f"<tr>{''.join(cells)}</tr>"

    spans = "".join(
        f'<th colspan="{width}">{escape(text)}</th>' for text, width in content.merged_spans()
    )
    head = f'<tr class="spans">{spans}</tr>{line(0)}' if spans else line(0)
    body = "".join(line(row) for row in range(1, len(content.rows)))
    return (
        f'<p class="caption">{escape(content.caption)}</p>'
        f'<div class="wide"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'
    )


def bullets(texts: Sequence[str]) -> str:
    """A list of plain texts."""
    return f"<ul>{_elements('li', texts)}</ul>"


def swatch(name: str, colour: tuple[int, int, int]) -> str:
    """An entry of a legend: a coloured square and a name."""
    return f'<span class="key"><i style="background:rgb{colour}"></i>{escape(name)}</span>'


def chart(lines: Sequence[Line], x_label: str, y_label: str, y_top: float | None = None) -> str:
    """A line chart whose axes start at 0. Without `y_top`, the y axis ends above the data."""
    x_top = _round_up(max(float(xs.max(initial=0)) for _, _, xs, _ in lines))
    if not y_top:
        y_top = _round_up(max(float(ys.max(initial=0)) for _, _, _, ys in lines))

    parts = _grid(x_top, y_top)
    for name, colour, xs, ys in lines:
        svg_xs = _PLOT_LEFT + xs / x_top * _PLOT_WIDTH
        svg_ys = _PLOT_TOP + (1 - ys / y_top) * _PLOT_HEIGHT
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(svg_xs, svg_ys, strict=True))
        parts.append(
            f'<polyline points="{points}" stroke="rgb{colour}">'
            f"<title>{escape(name)}</title></polyline>"
        )
    parts.append(
        f'<text x="{_PLOT_LEFT + _PLOT_WIDTH / 2}" y="{_X_LABEL_BASELINE}" text-anchor="middle">'
        f"{escape(x_label)}</text>"
    )
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">{"".join(parts)}</svg>'
    return f"<figure><figcaption>{escape(y_label)}</figcaption>{svg}</figure>"


def _elements(tag: str, texts: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _grid(x_top: float, y_top: float) -> list[str]:
    """The grid's lines, and the numbers along both axes."""
    parts = []
    for fraction in np.linspace(0, 1, _TICKS):
        x = _PLOT_LEFT + fraction * _PLOT_WIDTH
        y = _PLOT_TOP + (1 - fraction) * _PLOT_HEIGHT
        horizontal = f"M{_PLOT_LEFT} {y:.1f}h{_PLOT_WIDTH}"
        vertical = f"M{x:.1f} {_PLOT_TOP}v{_PLOT_HEIGHT}"
        x_tick = f"{fraction * x_top:g}"
        y_tick = f"{fraction * y_top:g}"
        parts += [
            f'<path class="grid" d="{horizontal}{vertical}"/>',
            f'<text x="{_PLOT_LEFT - 4}" y="{y + 4:.1f}" text-anchor="end">{y_tick}</text>',
            f'<text x="{x:.1f}" y="{_X_TICK_BASELINE}" text-anchor="middle">{x_tick}</text>',
        ]
    return parts


def _round_up(value: float) -> float:
    power = 10.0 ** np.floor(np.log10(max(value, 1e-9)))
    return float(min(limit * power for limit in _ROUND_LIMITS if limit * power >= value))
