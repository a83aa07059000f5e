"""Masks for a grounder to score: bool (masks, h, w) over the whole photo."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from afford_lib.encoders.sam import Sam
from afford_lib.grounding.finder import Finder
from afford_lib.records import Plan
from afford_lib.storage import cache
from afford_lib.storage.images import Photo, fit, resize_mask
from afford_lib.timing import stage

_POINTS_A_ROUND = 4
_GRID_POINTS = 14  # along the long side
_SMALLEST_MASK = 6  # cells of SAM's output


@dataclass(frozen=True)
class _FromSam:
    sam: Sam

    def models(self) -> dict[str, str]:
        return {"sam": self.sam.weights.identity}


class Automatic(_FromSam):
    def __call__(self, photo: Photo, plan: Plan) -> np.ndarray:
        return _cached("automatic", self.sam, photo, lambda: {"masks": automatic(self.sam, photo)})


@dataclass(frozen=True)
class Grid(_FromSam):
    side: int
    most: int

    def __call__(self, photo: Photo, plan: Plan) -> np.ndarray:
        def propose() -> cache.Arrays:
            return {"masks": grid(self.sam, self.sam.embed(photo, self.side), self.most)}

        return _cached("grid", self.sam, photo, propose, self.side, self.most)


@dataclass(frozen=True)
class Guided:
    """The decoder's own outlines of the plan's objects."""

    finder: Finder

    def __call__(self, photo: Photo, plan: Plan) -> np.ndarray:
        masks = [mask for own in self.finder.find(photo, plan) for _, mask in own]
        return np.array(masks, bool) if masks else np.zeros((0, 1, 1), bool)

    def models(self) -> dict[str, str]:
        return self.finder.models()


Proposals = Automatic | Grid | Guided


def _cached(
    kind: str, sam: Sam, photo: Photo, propose: Callable[[], cache.Arrays], *inputs: object
) -> np.ndarray:
    with stage("SAM masks"):
        return cache.cached(f"{kind} masks", (sam.identity, photo.key, *inputs), propose)["masks"]


def grid(sam: Sam, embedding: np.ndarray, most: int) -> np.ndarray:
    """A quick stand-in for the automatic masks: a sparse grid, skipping covered points."""
    rows, columns = fit(embedding.shape[1:], _GRID_POINTS)
    waiting = [(y, x) for y in range(rows) for x in range(columns)]
    waiting = [waiting[i] for i in np.random.default_rng(0).permutation(len(waiting))]
    found: list[tuple[float, np.ndarray]] = []
    while waiting:
        cells, waiting = waiting[:_POINTS_A_ROUND], waiting[_POINTS_A_ROUND:]
        logits, quality = sam.decode(embedding, (np.array(cells)[:, ::-1] + 0.5) / (columns, rows))
        for index, candidate in enumerate(logits):
            mask = candidate > 0
            if quality[index] > 0.75 and _stability(candidate) > 0.75 and mask.mean() < 0.8:
                found.append((quality[index], mask))
                if index % 3 == 0 or mask.mean() < 0.1:
                    covered = resize_mask(mask, (rows, columns))
                    waiting = [cell for cell in waiting if not covered[cell]]
    kept: list[np.ndarray] = []
    for _, mask in sorted(found, key=lambda pair: -pair[0]):
        if len(kept) < most and mask.mean() > 0.001 and _is_new(mask, kept, 0.5):
            kept.append(mask)
    return _stack(kept, embedding)


def automatic(sam: Sam, photo: Photo) -> np.ndarray:
    """The paper's: segment-anything's own generator, with its default settings."""
    from segment_anything import SamAutomaticMaskGenerator

    shape = fit(photo.pixels.shape, 256)
    # The generator makes float64 tensors, which MPS lacks.
    network = copy.deepcopy(sam.network).cpu() if sam.hardware.device.type == "mps" else sam.network
    # Nor can it take bf16.
    widening = network.mask_decoder.register_forward_hook(
        lambda *call: [t.float() for t in call[2]]
    )
    with widening, sam.hardware.autocast():
        found = SamAutomaticMaskGenerator(network).generate(photo.pixels)
    masks = [resize_mask(record["segmentation"], shape) for record in found]
    return np.array([mask for mask in masks if mask.any()], dtype=bool).reshape(-1, *shape)


def _stability(logits: np.ndarray) -> float:
    return int((logits > 1).sum()) / max(int((logits > -1).sum()), 1)


def _is_new(mask: np.ndarray, kept: list[np.ndarray], most_overlap: float) -> bool:
    return int(mask.sum()) >= _SMALLEST_MASK and all(
        np.count_nonzero(mask & other) <= most_overlap * np.count_nonzero(mask | other)
        for other in kept
    )


def _stack(masks: list[np.ndarray], embedding: np.ndarray) -> np.ndarray:
    return np.array(masks, dtype=bool).reshape(-1, 4 * embedding.shape[1], 4 * embedding.shape[2])
