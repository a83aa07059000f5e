"""The figures that show photos. Each function returns a matplotlib Figure."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from afford_lib import overlay
from afford_lib.datasets.annotations import AFFORDANCE_TYPES, read_annotations
from afford_lib.datasets.layouts import load_dataset
from afford_lib.datasets.samples import Dataset, sample_key
from afford_lib.pipeline import WorldAfford
from afford_lib.prediction import Prediction
from afford_lib.storage.files import StrPath
from afford_lib.storage.images import load_photo, resize_mask
from afford_lib.storage.markup import to_label

_SIDE = 400
Titled = Mapping[str, np.ndarray] | Sequence[tuple[str, np.ndarray]]


def pictures(panels: Titled, columns: int = 4) -> Figure:
    """A grid of titled pictures."""
    titled = list(panels.items() if isinstance(panels, Mapping) else panels)
    columns = max(1, min(columns, len(titled)))
    rows, width = max(1, -(-len(titled) // columns)), min(3.2, 12 / columns)
    tallest = min(1.0, max((p.shape[0] / p.shape[1] for _, p in titled), default=1))
    size = (width * columns, (width * tallest + 0.5) * rows)
    figure, axes = pyplot.subplots(
        rows, columns, figsize=size, dpi=80, squeeze=False, layout="constrained"
    )
    for axis in axes.flat:
        axis.axis("off")
    for axis, (title, picture) in zip(axes.flat, titled, strict=False):
        axis.imshow(picture)
        lines = (textwrap.fill(line, int(12 * width), max_lines=2) for line in title.split("\n"))
        axis.set_title(to_label("\n".join(lines)), fontsize=10)
    pyplot.close(figure)  # a notebook shows the returned figure, and would show an open one again
    return figure


def grounding(result: Prediction) -> Figure:
    """The photo, SAM's proposals, the regions chosen among them, and the full-view mask."""
    pixels = overlay.shrink(result.photo.pixels, _SIDE)
    chosen = [region.coarse_mask for region in result.regions]
    proposed = chosen + [region.coarse_mask for region in result.rejected]
    best = {region.object: region.score for region in reversed(result.regions)}
    names = ", ".join(f"{name} {best[name]:.2f}" for name in sorted(best, key=lambda n: -best[n]))
    return pictures(
        {
            "photo": pixels,
            f"{len(proposed)} proposals": overlay.with_outlines(pixels, proposed, overlay.COLOURS),
            f"chosen: {names or 'none'}": overlay.with_outlines(pixels, chosen, overlay.COLOURS),
            "full-view mask": pixels * resize_mask(result.foreground, pixels.shape)[..., None],
        }
    )


def sub_actions(result: Prediction) -> Figure:
    """The map of each sub-action whose object was found, then the aggregated one."""
    shown = [(i, step) for i, step in enumerate(result.steps) if step.coarse is not None][:7]
    panels = [(str(step.sub_action), np.asarray(result.overlay(i, _SIDE))) for i, step in shown]
    return pictures([*panels, ("all together", np.asarray(result.overlay(side=_SIDE)))])


def predictions(results: Sequence[Prediction], columns: int = 4) -> Figure:
    """Heat maps side by side, each under its instruction."""
    titles = [r.instruction + ("" if r.found else "\n(not found)") for r in results]
    maps = [np.asarray(result.overlay(side=_SIDE)) for result in results]
    return pictures(list(zip(titles, maps, strict=True)), columns)


def cases(model: WorldAfford, dataset: Dataset, scores: pd.DataFrame, count: int = 4) -> Figure:
    """The best and the worst samples by KLD, with the truth outlined in white."""
    samples = {sample_key(sample): sample for sample in dataset}
    ranked = scores.dropna(subset="kld").sort_values("kld")
    count = max(1, min(count, len(ranked) // 2))
    panels = []
    for word, rows in (("best", ranked.head(count)), ("worst", ranked[count:].tail(count)[::-1])):
        for row in rows.itertuples():
            sample = samples[row.sample]
            if scores.attrs.get("dataset", {}).get("given") == "action":
                heat = model.localize_action(sample.image, str(sample.action))
            else:
                heat = model.predict(sample.image, sample.instruction).heatmap
            pixels = overlay.with_heat(overlay.shrink(load_photo(sample.image).pixels, _SIDE), heat)
            pixels = overlay.with_outlines(pixels, [sample.truth() > 0.5], [(255, 255, 255)])
            panels.append((f"{sample.instruction}\n{word}: KLD {row.kld:.2f}", pixels))
    return pictures(panels, count)


def overview(folder: StrPath) -> Figure:
    """Objects by affordance type and instruction lengths of an annotated folder (Figure 3)."""
    saved = read_annotations(Path(folder).expanduser())
    entries = [e for entries in saved.photos.values() for e in entries if e.is_complete]
    kinds = pd.Series([item.affordance_type for entry in entries for item in entry.marked])
    counts = kinds.value_counts().reindex(AFFORDANCE_TYPES, fill_value=0)
    lengths = [len(sample.instruction.split()) for sample in load_dataset(folder)]
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3), dpi=80, layout="constrained")
    left.barh(counts.index[::-1], counts[::-1])
    left.set(xlabel="objects", title="Objects by affordance type")
    right.hist(lengths, np.arange(max(lengths) + 2) - 0.5, rwidth=0.9)
    right.set(xlabel="words", ylabel="instructions", title="Instruction lengths")
    for axis in (left.xaxis, right.xaxis, right.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    pyplot.close(figure)
    return figure
