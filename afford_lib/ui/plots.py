"""The figures that show photos. Each function returns a matplotlib Figure."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from afford_lib import overlay
from afford_lib.datasets.annotations import AFFORDANCE_TYPES, read_annotations
from afford_lib.datasets.layouts import load_dataset
from afford_lib.datasets.samples import Dataset, Sample, sample_key
from afford_lib.errors import InputError
from afford_lib.evaluation.evaluate import Given
from afford_lib.evaluation.methods import Method, answerer, usual_given
from afford_lib.evaluation.rivals import Answer, over_photo
from afford_lib.evaluation.statistics import summarize
from afford_lib.pipeline import WorldAfford
from afford_lib.prediction import Prediction, enlarge
from afford_lib.storage.files import StrPath
from afford_lib.storage.images import ImageLike, load_photo, resize_mask
from afford_lib.storage.markup import to_label
from afford_lib.ui.diagram import diagram as diagram
from afford_lib.ui.figures import pictures, table_of_pictures

_SIDE, _MOST_ROWS, _MOST_METHODS = 512, 24, 10


def grounding(result: Prediction) -> Figure:
    """The photo, the proposed regions, those chosen among them, and the full-view mask."""
    pixels = _small(result.photo)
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
        },
        columns=2,
    )


def sub_actions(result: Prediction) -> Figure:
    """The map of each sub-action whose object was found, then the aggregated one."""
    shown = [(i, step) for i, step in enumerate(result.steps) if step.coarse is not None][:7]
    panels = [(str(step.sub_action), np.asarray(result.overlay(i, _SIDE))) for i, step in shown]
    panels.append(("all together", np.asarray(result.overlay(side=_SIDE))))
    return pictures(panels, 2 if len(panels) < 5 else 3, key=True)


def predictions(results: Sequence[Prediction], columns: int = 2) -> Figure:
    """Heat maps side by side, each under its instruction."""
    titles = [r.instruction + ("" if r.found else "\n(not found)") for r in results]
    maps = [np.asarray(result.overlay(side=_SIDE)) for result in results]
    return pictures(list(zip(titles, maps, strict=True)), columns, key=True)


def maps(panels: Mapping[str, tuple[ImageLike, np.ndarray]], columns: int = 4) -> Figure:
    """Titled pairs of a photo and any map that covers it. Each map is scaled from 0 to 1."""
    drawn = {}
    for title, (image, values) in panels.items():
        photo = load_photo(image)
        heat = over_photo(values, photo.shape, f"The map of {title!r}")
        drawn[str(title)] = _with_map(_small(photo), heat, "empty")
    return pictures(drawn, columns, key=True)


def comparison(
    methods: Mapping[str, Method],
    samples: Iterable[Sample] | StrPath,
    *,
    given: Given | None = None,
) -> Figure:
    """Samples down; the photo, the truth and each method across, as in the paper's Figure 7.

    A method is whatever `evaluate` takes. `figure.savefig("figure.pdf")` is 7 inches wide.
    """
    if isinstance(samples, str | os.PathLike):
        samples = load_dataset(samples)
    shown = Dataset("the samples", samples)
    if not isinstance(methods, Mapping) or not 0 < len(methods) <= _MOST_METHODS:
        raise InputError(f"comparison takes a dict of 1 to {_MOST_METHODS} methods by name.")
    if not 0 < len(shown) <= _MOST_ROWS:
        raise InputError(
            f"comparison draws 1 to {_MOST_ROWS} samples, not {len(shown)}; slice them."
        )
    askers = [answerer(method, shown, given or usual_given(shown)) for method in methods.values()]
    rows = []
    for sample in shown:
        pixels = _small(sample.image)
        panels = [_with_map(pixels, sample.truth(), "nothing serves")]
        panels += [_with_map(pixels, ask(sample), "not found") for ask in askers]
        rows.append((sample.instruction, [pixels, *panels]))
    return table_of_pictures(["photo", "truth", *map(str, methods)], rows)


def _small(photo: ImageLike) -> np.ndarray:
    return overlay.shrink(load_photo(photo).pixels, _SIDE)


def _with_map(pixels: np.ndarray, answer: Answer, if_empty: str) -> np.ndarray:
    heat = answer.heatmap if isinstance(answer, Prediction) else answer
    if not heat.any():
        return overlay.with_note(pixels, if_empty)
    return overlay.with_heat(pixels, enlarge(heat, pixels.shape[:2]))


def cases(model: WorldAfford, dataset: Dataset, scores: pd.DataFrame, count: int = 4) -> Figure:
    """The best and the worst samples by KLD, with the truth outlined in white."""
    samples = {sample_key(sample): sample for sample in dataset}
    ranked = scores.dropna(subset="kld").sort_values("kld")
    count = max(1, min(count, len(ranked) // 2))
    given = scores.attrs.get("dataset", {}).get("given", "instruction")
    ask, panels = answerer(model, dataset, given), []
    for word, rows in (("best", ranked.head(count)), ("worst", ranked[count:].tail(count)[::-1])):
        for row in rows.itertuples():
            sample = samples[row.sample]
            pixels = _with_map(_small(sample.image), ask(sample), "not found")
            pixels = overlay.with_outlines(pixels, [sample.truth() > 0.5], [(255, 255, 255)])
            panels.append((f"{sample.instruction}\n{word}: KLD {row.kld:.2f}", pixels))
    return pictures(panels, count, key=True)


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


def reliability(regions: Mapping[str, pd.DataFrame]) -> Figure:
    """For each table from `studies.score_regions`: how often regions of each score are right."""
    figure, axis = pyplot.subplots(figsize=(5, 4.2), dpi=90, layout="constrained")
    axis.plot([0, 1], [0, 1], color="grey", linestyle=":", label="a score that means what it says")
    for name, table in regions.items():
        bins = [
            own for _, own in table.groupby(np.digitize(table["score"], np.arange(0.1, 1, 0.2)))
        ]
        mean, low, high = np.array([summarize(own).loc["right"][:3] for own in bins]).T
        errors = np.nan_to_num([mean - low, high - mean])
        label = to_label(f"{name}: {len(table)} regions")
        axis.errorbar([own["score"].mean() for own in bins], mean, errors, fmt="o-", label=label)
    axis.set(xlabel="score", ylabel="share of regions that lie on such an object")
    axis.legend(fontsize=9)
    pyplot.close(figure)
    return figure
