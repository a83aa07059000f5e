"""Fitting the grounder's probe, and others like it that have each missed some of the photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from afford_lib.datasets.outlines import Names
from afford_lib.encoders.hardware import Hardware
from afford_lib.grounding.probe import Probe, cell_features
from afford_lib.training.views import View, Views, by_cell, draw_cells

_FOLDS = 4
_CELLS, _PARTIAL_CELLS = 200, 40  # of a view whose objects are all outlined, and of another
_MOST_CELLS = 300_000  # 1.2 GB
_EPOCHS, _BATCH, _RATE = 2, 1024, 0.003


def fit_probes(
    views: Views, taught: list[View], classes: Sequence[Names], hardware: Hardware
) -> tuple[Probe, dict[Path | None, Probe]]:
    """One from all of `taught`; and for each photo one that never saw it.

    The decoder trains on the latter, or it would trust the probe as far as a memory.
    """
    taught = [view for view in taught if view.photo and view.objects.any()]
    photos = dict.fromkeys(view.photo for view in taught)
    fold_of = {photo: number % _FOLDS for number, photo in enumerate(photos)}
    features, labels, owners = _cells(views, taught, classes)
    folds = torch.tensor([fold_of[view.photo] for view in taught])[owners]
    *partial, whole = (
        _fit(features, labels, (folds != fold).nonzero()[:, 0], len(classes), hardware)
        for fold in tqdm(range(_FOLDS + 1), "probes", delay=3)
    )
    return whole, {photo: partial[fold] for photo, fold in fold_of.items()}


def _cells(views: Views, taught: list[View], classes: Sequence[Names]) -> tuple[Tensor, ...]:
    """Some of each view's, small objects' more often: their features, classes and views."""
    counts = np.array([_CELLS if view.is_complete else _PARTIAL_CELLS for view in taught])
    counts = np.ceil(counts * min(1, _MOST_CELLS / counts.sum())).astype(int)
    numbers = {names: number for number, names in enumerate(classes)}
    features, labels, owners = [], [], []
    for index, (view, count) in enumerate(zip(taught, counts, strict=True)):
        objects = by_cell(torch.tensor(view.objects).long())
        if count := min(int(count), int(objects.count_nonzero())):
            cells = draw_cells(objects, count, evenness=0.5)
            own = torch.tensor([numbers.get(names, len(classes)) for names in view.names])
            features.append(cell_features(views.seen(view))[cells].half())
            labels.append(own[objects[cells] - 1])
            owners += [index] * count
    return torch.cat(features), torch.cat(labels), torch.tensor(owners)


def _fit(features: Tensor, labels: Tensor, rows: Tensor, classes: int, hardware: Hardware) -> Probe:
    probe = Probe(features.shape[1], classes)
    probe.centre = features[::20].float().mean(dim=0)
    probe.to(hardware.device)
    steps = max(_EPOCHS * len(rows) // _BATCH, 20)
    optimizer = torch.optim.AdamW(probe.parameters(), _RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, steps, pct_start=0.1)
    for _ in range(steps):
        drawn = rows[torch.randint(len(rows), (_BATCH,))]
        with hardware.autocast():
            logits = probe(features[drawn].to(hardware.device).float())
        optimizer.zero_grad()
        functional.cross_entropy(logits.float(), labels[drawn].to(hardware.device)).backward()
        optimizer.step()
        schedule.step()
    return probe.cpu().requires_grad_(False)
