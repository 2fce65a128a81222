"""The parts of a web page that needs no network and no script. Whatever is not `Markup` is escaped."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray

#: A chart's size, and the edges of its plot.
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 400, 300, 62, 384, 12, 256
_LONGEST_CELL = 80


class Markup(str):
    """Text that is HTML already."""


def _joined(content: Any) -> str:
    if isinstance(content, Markup):
        return content
    return html.escape(str(content)) if isinstance(content, str | int | float) else "".join(map(_joined, content))


def tag(name: str, /, *content: Any, **attributes: Any) -> Markup:
    pairs = (f' {key.strip("_").replace("_", "-")}="{html.escape(str(value))}"' for key, value in attributes.items())
    return Markup(f"<{name}{''.join(pairs)}>" + ("" if name in ("meta", "img") else f"{_joined(content)}</{name}>"))


def document(title: str, *body: Markup) -> str:
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    head = (
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", title),
        tag("style", Markup(resources.files(__package__).joinpath("report.css").read_text("utf-8"))),
    )
    return f"<!doctype html>\n{tag('html', tag('head', head), tag('body', tag('main', body)), lang='en')}\n"


def section(title: str, caption: str, *content: Any, wide: bool = False) -> Markup:
    return tag("section", tag("h2", title), tag("p", caption), content, class_="wide" if wide else "")


def shortened(cell: Any) -> Any:
    is_long = isinstance(cell, str) and not isinstance(cell, Markup) and len(cell) > _LONGEST_CELL
    return cell[: _LONGEST_CELL - 1] + "…" if is_long else cell


def table(headings: Iterable[str], rows: Iterable[Sequence[Any]], kind: str = "") -> Markup:
    """It scrolls sideways where it does not fit. A cell that is `Markup` brings its own `td`."""
    head = tag("thead", tag("tr", (tag("th", shortened(heading)) for heading in headings)))
    body = (
        tag("tr", tag("th", shortened(first)), (x if isinstance(x, Markup) else tag("td", shortened(x)) for x in rest))
        for first, *rest in rows
    )
    return tag("div", tag("table", head, tag("tbody", body), class_=kind), class_="scrolls")


def picture(pixels: HostArray, description: str) -> Markup:
    """Of bytes, as (channels, height, width)."""
    from matplotlib.image import imsave

    file = io.BytesIO()
    colours = pixels[:3] if len(pixels) >= 3 else pixels[:1].repeat(3, axis=0)
    unsigned: dict[str, Any] = {"Software": None}
    imsave(file, np.ascontiguousarray(colours.transpose(1, 2, 0)), format="png", metadata=unsigned)
    return tag("img", src=f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}", alt=description)


class _Axis:
    """From values to places, with round ticks."""

    def __init__(self, values: HostArray, start: float, stop: float, *, whole: bool = False) -> None:
        from matplotlib.ticker import MaxNLocator

        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
        margin = (high == low) * (abs(low) or 1.0)
        self.ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole).tick_values(low, high + margin))
        self._ends = start, stop

    def __call__(self, values: Any) -> Any:
        return np.interp(values, self.ticks[[0, -1]], self._ends).round(1).tolist()

    def labels(self) -> list[str]:
        size = np.abs(self.ticks).max()
        unit, suffix = (
            (1e9, "G") if size >= 1e9 else (1e6, "M") if size >= 1e6 else (1e3, "k") if size >= 1e4 else (1, "")
        )
        return [f"{tick / unit:.6g}{suffix}" if tick else "0" for tick in self.ticks]


def chart(
    across: str, up: str, series: Mapping[str, tuple[Any, Any]], *, style: str, marked: float | None = None
) -> Markup:
    """Each series is its x and y. The `style` is "lines", or else "dots" or "path", which are held to a diagonal."""
    xs, ys = (np.concatenate([np.asarray(pair[n], float) for pair in series.values()]) for n in (0, 1))
    if style != "lines":
        xs = ys = np.r_[xs, ys]
    x, y = _Axis(xs, _LEFT, _RIGHT, whole=style == "lines"), _Axis(ys, _BOTTOM, _TOP)
    parts = [tag("text", across, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6)]
    parts.append(tag("text", up, transform=f"translate(13 {(_TOP + _BOTTOM) / 2}) rotate(-90)"))
    for at, label in zip(x(x.ticks), x.labels(), strict=True):
        parts += [tag("path", d=f"M{at} {_TOP}V{_BOTTOM}", class_="grid"), tag("text", label, x=at, y=_BOTTOM + 17)]
    for at, label in zip(y(y.ticks), y.labels(), strict=True):
        parts.append(tag("path", d=f"M{_LEFT} {at}H{_RIGHT}", class_="grid"))
        parts.append(tag("text", label, x=_LEFT - 5, y=at + 4, class_="end"))
    if style != "lines" or marked is not None:
        guide = f"M{_LEFT} {_BOTTOM}L{_RIGHT} {_TOP}" if marked is None else f"M{x(marked)} {_TOP}V{_BOTTOM}"
        parts.append(tag("path", d=guide, class_="guide"))
    for number, (name, (own_x, own_y)) in enumerate(series.items()):
        points, ink = [f"{a} {b}" for a, b in zip(x(own_x), y(own_y), strict=True)], f"ink{number}"
        if style != "dots":
            parts.append(tag("path", d=f"M{'L'.join(points)}", class_=f"line {ink}"))
        if style == "dots":  # Apart, so that they darken where they crowd.
            parts.append(tag("g", (tag("path", d=f"M{point}h0") for point in points), class_=f"dots crowd {ink}"))
        elif len(points) <= 20:
            parts.append(tag("path", d="".join(f"M{point}h0" for point in points), class_=f"dots {ink}"))
        parts.append(tag("text", name, x=_RIGHT - 6, y=_TOP + 16 * (number + 1), class_=f"end key {ink}"))
    return tag("svg", parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=f"{up} against {across}")
