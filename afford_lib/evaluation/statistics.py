"""Means and 95% intervals.

Samples of one photo are not independent, so the photo is the unit. Where a table holds each
sample several times, as those of several seeds do, the spread between the repeats is added.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from afford_lib.errors import InputError
from afford_lib.storage.runs import problems_in

MASK_MEASURES = ("iou", "precision", "recall", "coverage", "giou", "ciou", "p50")
SAMPLE_MEASURES = ("kld", "sim", "nss", "hit", *MASK_MEASURES, "absent_accuracy", "false_not_found")
_OF_PLANS = ("first", "in_three", "right")
MEASURES = (*SAMPLE_MEASURES, *_OF_PLANS, "failed", "trained_on")
DEFAULT_MEASURES = ("kld", "sim", "nss", "hit")
_UNBOUNDED = ("kld", "nss")
_YES_OR_NO = (
    "hit",
    "p50",
    "absent_accuracy",
    "false_not_found",
    "failed",
    "trained_on",
    *_OF_PLANS,
)
_COLUMNS = ["mean", "low", "high", "samples", "photos"]
Spread = tuple[float, int]  # a variance of the mean, and its degrees of freedom


def summarize(scores: pd.DataFrame, by: str | None = None) -> pd.DataFrame:
    """A row for each measure, or each group of `by` and measure: mean, low, high, samples, photos.

    `trained_on` is the share of samples whose photo the localizer saw in training.
    """
    if by is not None:
        groups = scores.groupby(scores[by].fillna(""))
        return pd.concat({name: summarize(group) for name, group in groups}, names=[by])
    table, rows = _Repeats.of(scores), {}
    for measure in table.measures:
        values = table.means[measure].dropna()
        over_photos = _over_photos(values, table.photos)
        spreads = [over_photos, table.spread(measure)]
        bounds = (
            _interval(values.mean(), spreads)
            if measure in _UNBOUNDED
            else _share_interval(values, spreads, measure in _YES_OR_NO)
        )
        rows[measure] = (values.mean(), *bounds, len(values), over_photos[1] + 1)
    summary = pd.DataFrame.from_dict(rows, orient="index", columns=_COLUMNS).rename_axis("measure")
    return _with_problems(summary, scores)


def compare(scores: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """`scores` minus `baseline` on the same samples, with paired intervals."""
    ours, theirs, rows = _Repeats.of(scores), _Repeats.of(baseline), {}
    if set(ours.means.index) != set(theirs.means.index):
        raise InputError("A paired comparison needs scores of the same samples on both sides.")
    for measure in (m for m in ours.measures if m in theirs.measures and m != "trained_on"):
        gains = (ours.means[measure] - theirs.means[measure]).dropna()
        if gains.empty:
            continue
        variance, freedom = _over_photos(gains, ours.photos)
        if measure in _YES_OR_NO:  # as if one more sample had gone each way, since few may differ
            variance += 2 / len(gains) ** 2
        spreads = [(variance, freedom), ours.spread(measure), theirs.spread(measure)]
        limit = np.inf if measure in _UNBOUNDED else 1
        bounds = np.clip(_interval(gains.mean(), spreads), -limit, limit)
        rows[measure] = (gains.mean(), *bounds, len(gains), freedom + 1)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=_COLUMNS).rename_axis("measure")
    table["clear"] = (table["low"] > 0) | (table["high"] < 0)
    return _with_problems(table, scores, baseline)


def results_table(
    rows: Mapping[str, pd.DataFrame],
    measures: Sequence[str] = DEFAULT_MEASURES,
    against: str | None = None,
) -> pd.DataFrame:
    """Means with intervals for each named set of scores, or paired differences from `against`."""
    if unknown := [measure for measure in measures if measure not in MEASURES]:
        raise InputError(f"{unknown[0]!r} is none of the measures: {', '.join(MEASURES)}.")
    cells, problems = {}, []
    for name, scores in rows.items():
        if name != against:
            table = compare(scores, rows[against]) if against else summarize(scores)
            cells[name] = [_cell(table.loc[m]) if m in table.index else "" for m in measures]
            problems.append(problems_in(table))
    title = f"minus {against}" if against else "method"
    table = pd.DataFrame.from_dict(cells, orient="index", columns=measures).rename_axis(title)
    return table.assign(problem=problems) if any(problems) else table


def _with_problems(table: pd.DataFrame, *sources: pd.DataFrame) -> pd.DataFrame:
    return table.assign(problem=said) if (said := problems_in(*sources)) else table


@dataclass(frozen=True)
class _Repeats:
    means: pd.DataFrame  # of each sample, over the repeats
    photos: pd.Series  # of each sample
    by_repeat: pd.DataFrame  # each repeat's mean, over the samples

    @classmethod
    def of(cls, scores: pd.DataFrame) -> "_Repeats":
        scores = scores.reset_index(drop=True)
        values = scores[[m for m in MEASURES if m in scores]].astype(float)
        if "union" in scores:  # cIoU is a ratio of sums: these have its mean and its variance
            weights = scores["union"] / scores["union"].mean()
            ratio = (values["ciou"] * weights).mean()
            values["ciou"] = ratio + (values["ciou"] - ratio) * weights
        samples = scores["sample"] if "sample" in scores else scores.index.to_series()
        # A dataset may itself list a sample twice, so only what all samples have is a repeat.
        counts = samples.map(samples.value_counts())
        repeat = samples.groupby(samples).cumcount() * counts.min() // counts
        return cls(
            values.groupby(samples, sort=False).mean(),
            scores["photo"].groupby(samples, sort=False).first(),
            values.groupby(scores.get("seed", repeat) if counts.min() > 1 else repeat).mean(),
        )

    @property
    def measures(self) -> list[str]:
        return [measure for measure in self.means if self.means[measure].notna().any()]

    def spread(self, measure: str) -> Spread:
        means = self.by_repeat[measure].dropna()
        return (means.var() / len(means), len(means) - 1) if len(means) > 1 else (0.0, 1)


def _over_photos(values: pd.Series, photos: pd.Series) -> Spread:
    """The cluster-robust variance. One photo says nothing of the spread."""
    groups = (values - values.mean()).groupby(photos)
    residuals, shares = groups.sum() / len(values), groups.count() / len(values)
    if len(residuals) < 2:
        return np.nan, 0
    return float((residuals**2 / (1 - shares)).sum()), len(residuals) - 1


def _margin(spreads: list[Spread]) -> float:
    """Half the interval: each part with its own t, which stays honest with three seeds."""
    return float(np.sqrt(sum(v * stats.t.ppf(0.975, max(df, 1)) ** 2 for v, df in spreads)))


def _interval(mean: float, spreads: list[Spread]) -> tuple[float, float]:
    return mean - _margin(spreads), mean + _margin(spreads)


def _share_interval(
    values: pd.Series, spreads: list[Spread], is_yes_or_no: bool
) -> tuple[float, float]:
    """Clopper and Pearson's, for as many independent trials as would give the same margin."""
    share, margin = float(np.clip(values.mean(), 0, 1)), _margin(spreads)
    if np.isnan(margin):
        return np.nan, np.nan
    trials = share * (1 - share) * (1.96 / max(margin, 1e-6)) ** 2
    if min(share, 1 - share) < 1e-9:
        trials = spreads[0][1] + 1
    elif is_yes_or_no:
        trials = min(trials, len(values))
    yes, no = share * trials, (1 - share) * trials
    low = stats.beta.ppf(0.025, yes, no + 1) if yes else 0.0
    return float(low), float(stats.beta.ppf(0.975, yes + 1, no) if no else 1.0)


def _cell(row: pd.Series) -> str:
    interval = f" ({row['low']:.2f}, {row['high']:.2f})" if row["photos"] > 1 else ""
    return f"{row['mean']:.2f}{interval}".replace("-", "−")
