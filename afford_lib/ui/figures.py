"""Grids of photos as matplotlib figures, with a colour key and a text for those who cannot see."""

import base64
import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from afford_lib import overlay
from afford_lib.storage.markup import to_label

Titled = Mapping[str, np.ndarray] | Sequence[tuple[str, np.ndarray]]
PAGE_WIDTH, _PRINT_WIDTH = 10, 7  # inches


class PhotoFigure(Figure):
    """Shows in a notebook as JPEG, a tenth the size of PNG, with its label as alternative text."""

    def add_key(self, **placing: Any) -> None:
        colours = ScalarMappable(cmap=ListedColormap(overlay.heat_colours()))
        bar = self.colorbar(colours, orientation="horizontal", ticks=[0, 1], **placing)
        bar.set_ticklabels(["heat 0", "1 (act here)"], fontsize=9)

    def savefig(self, *arguments: Any, dpi: Any = 300, **options: Any) -> None:
        with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):  # publishers refuse Type 3
            super().savefig(*arguments, dpi=dpi, **options)

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict, dict]:
        buffer = io.BytesIO()
        self.savefig(buffer, format="jpeg", dpi=self.dpi, pil_kwargs={"quality": 85})
        picture, text = base64.b64encode(buffer.getvalue()).decode(), str(self.get_label())
        return {"image/jpeg": picture, "text/plain": text}, {"image/jpeg": {"alt": text}}

    def _ipython_display_(self) -> None:
        from IPython.display import publish_display_data

        publish_display_data(*self._repr_mimebundle_())  # or the inline backend adds a PNG too


def pictures(panels: Titled, columns: int = 3, *, key: bool = False) -> Figure:
    """A grid of titled pictures, with the heat's colour `key` if asked."""
    titled = list(panels.items() if isinstance(panels, Mapping) else panels)
    columns = max(1, min(columns, len(titled)))
    rows, width = max(1, -(-len(titled) // columns)), min(5, PAGE_WIDTH / columns)
    tallest = min(1.2, max((p.shape[0] / p.shape[1] for _, p in titled), default=1))
    titles = [wrap(title, width) for title, _ in titled]
    lines = max((title.count("\n") + 1 for title in titles), default=1)
    size = (width * columns, (width * tallest + 0.1 + 0.19 * lines) * rows + 0.4 * key)
    figure = PhotoFigure(size, dpi=100, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False)
    for axis in axes.flat:
        axis.axis("off")
    for axis, title, (_, picture) in zip(axes.flat, titles, titled, strict=False):
        axis.imshow(picture)
        axis.set_title(title, fontsize=11)
    if key:
        shrink, fraction = min(1, 2.5 / size[0]), 0.1 / size[1]
        figure.add_key(ax=figure.axes, pad=0.01, aspect=25, shrink=shrink, fraction=fraction)
    figure.set_label("Pictures of: " + "; ".join(" ".join(title.split()) for title, _ in titled))
    return figure


def table_of_pictures(
    headings: Sequence[str], rows: Sequence[tuple[str, Sequence[np.ndarray]]]
) -> Figure:
    """Each row's pictures, which have one size, below its whole caption."""
    gap, line, page = 0.04, 0.17, min(_PRINT_WIDTH, 2.4 * len(headings))  # inches
    width = (page - gap * (len(headings) + 1)) / len(headings)
    small = min(9, 11 * width)  # points
    titles = [wrap(heading, width, small) for heading in headings]
    captions = [wrap(caption, page, 9) for caption, _ in rows]
    heights = [width * min(1.5, row[0].shape[0] / row[0].shape[1]) for _, row in rows]
    above = [line * (caption.count("\n") + 1) + 2 * gap for caption in captions]
    top = line * max(title.count("\n") + 1 for title in titles) + gap
    tall = top + sum(above) + sum(heights) + 0.45
    figure = PhotoFigure((page, tall), dpi=140)
    lefts = (gap + (width + gap) * np.arange(len(headings))) / page
    for left, title in zip(lefts, titles, strict=True):
        figure.text(
            left + width / page / 2, 1 - gap / tall, title, ha="center", va="top", size=small
        )
    for (_, row), caption, space, height in zip(rows, captions, above, heights, strict=True):
        figure.text(
            lefts[0], 1 - (top + space - gap) / tall, caption, va="bottom", size=9, style="italic"
        )
        top += space + height
        for left, picture in zip(lefts, row, strict=True):
            axis = figure.add_axes((left, 1 - top / tall, width / page, height / tall))
            axis.imshow(picture)
            axis.axis("off")
    figure.add_key(cax=figure.add_axes((0.5 - 1 / page, 0.24 / tall, 2 / page, 0.1 / tall)))
    figure.set_label(f"{', '.join(headings)}, for: " + "; ".join(text for text, _ in rows))
    return figure


def wrap(text: str, inches: float, points: float = 11) -> str:
    """All of `text`, in lines that fit."""
    letter = overlay.font(100).getlength(text or " ") / max(len(text), 1) * points / 7200  # inches
    length = max(1, int(0.9 * inches / max(letter, 0.01)))
    return to_label("\n".join(textwrap.fill(line, length) for line in text.split("\n")))
