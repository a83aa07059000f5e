"""Grids of photos as matplotlib figures, with a colour key and a text for those who cannot see."""

import base64
import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from afford_lib import overlay
from afford_lib.storage.markup import to_label

Titled = Mapping[str, np.ndarray] | Sequence[tuple[str, np.ndarray]]
PAGE_WIDTH = 10  # inches


class PhotoFigure(Figure):
    """Shows in a notebook as JPEG, a tenth the size of PNG, with its label as alternative text."""

    def add_key(self) -> None:
        colours = ScalarMappable(cmap=ListedColormap(overlay.heat_colours()))
        width = self.get_figwidth()
        bar = self.colorbar(
            colours, ax=self.axes, location="bottom", ticks=[0, 1], pad=0.01, aspect=25,
            shrink=min(1, 2.5 / width), fraction=0.1 / self.get_figheight(),
        )  # fmt: skip
        bar.set_ticklabels(["heat 0", "1 (act here)"], fontsize=9)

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
        figure.add_key()
    figure.set_label("Pictures of: " + "; ".join(" ".join(title.split()) for title, _ in titled))
    return figure


def wrap(text: str, inches: float) -> str:
    """All of `text`, in lines that fit."""
    return to_label("\n".join(textwrap.fill(line, int(11 * inches)) for line in text.split("\n")))
