"""Means and 95% intervals. Samples of one photo are not independent, so photos are resampled."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from afford_lib.errors import InputError

MEASURES = (
    *("kld", "sim", "nss", "hit", "iou", "precision", "recall", "coverage"),
    *("absent_accuracy", "false_not_found", "object_precision", "object_recall", "trained_on"),
)
DEFAULT_MEASURES = ("kld", "sim", "nss", "hit")
_RESAMPLES = 2000


def summarize(scores: pd.DataFrame, by: str | None = None) -> pd.DataFrame:
    """A row for each measure, or each group of `by` and measure: mean, low, high, samples, photos.

    `trained_on` is the share of samples whose photo the localizer saw in training.
    """
    if by is not None:
        groups = scores.groupby(scores[by].fillna(""))
        return pd.concat({name: summarize(group) for name, group in groups}, names=[by])
    rows = {
        measure: _interval(scores[measure].astype(float), scores["photo"])
        for measure in MEASURES
        if measure in scores and scores[measure].notna().any()
    }
    columns = ["mean", "low", "high", "samples", "photos"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("measure")


def compare(scores: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """`scores` minus `baseline` on the same samples, with paired intervals.

    Repeated samples, as from several seeds, are averaged first.
    """
    ours, theirs = average_repeats(scores), average_repeats(baseline)
    if set(ours.index) != set(theirs.index):
        raise InputError("A paired comparison needs scores of the same samples on both sides.")
    shared = [m for m in MEASURES if m in ours and m in theirs and m != "trained_on"]
    table = summarize((ours[shared] - theirs[shared]).assign(photo=ours["photo"]))
    return table.assign(clear=(table["low"] > 0) | (table["high"] < 0))


def average_repeats(scores: pd.DataFrame) -> pd.DataFrame:
    """One row a sample, indexed by it."""
    how = {name: "mean" if name in MEASURES else "first" for name in scores if name != "sample"}
    return scores.groupby("sample", sort=False).agg(how)


def results_table(
    rows: Mapping[str, pd.DataFrame],
    measures: Sequence[str] = DEFAULT_MEASURES,
    against: str | None = None,
) -> pd.DataFrame:
    """Means with intervals for each named set of scores, or paired differences from `against`."""
    cells = {}
    for name, scores in rows.items():
        if name != against:
            table = (
                compare(scores, rows[against]) if against else summarize(average_repeats(scores))
            )
            cells[name] = {m: _cell(table.loc[m]) for m in measures if m in table.index}
    title = f"minus {against}" if against else "method"
    return pd.DataFrame.from_dict(cells, orient="index").fillna("").rename_axis(title)


def _cell(row: pd.Series) -> str:
    interval = f" ({row['low']:.2f}, {row['high']:.2f})" if row["photos"] > 1 else ""
    return f"{row['mean']:.2f}{interval}".replace("-", "−")


def _interval(values: pd.Series, photos: pd.Series) -> tuple[float, float, float, int, int]:
    groups = values.dropna().groupby(photos)
    sums, counts = groups.sum().to_numpy(), groups.count().to_numpy()
    low = high = float("nan")  # one photo says nothing of the spread
    if len(sums) > 1:
        rng = np.random.default_rng(0)
        draws = (rng.integers(len(sums), size=len(sums)) for _ in range(_RESAMPLES))
        low, high = np.percentile([sums[d].sum() / counts[d].sum() for d in draws], [2.5, 97.5])
    return sums.sum() / counts.sum(), low, high, int(counts.sum()), len(sums)
