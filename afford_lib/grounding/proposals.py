"""Masks from SAM, for a grounder to score: bool (masks, h, w) over the whole photo."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from afford_lib.encoders.clip import Clip
from afford_lib.encoders.sam import Sam
from afford_lib.grounding import names
from afford_lib.records import Plan
from afford_lib.storage import cache
from afford_lib.storage.images import Photo, fit, resize_map, resize_mask
from afford_lib.timing import stage

_POINTS_A_ROUND = 4
_GUIDED_ROUNDS = 6
_LEAST_EVIDENCE = 0.02
_GRID_POINTS = 14  # along the long side
_SMALLEST_MASK = 6  # cells of SAM's output


@dataclass(frozen=True)
class Automatic:
    sam: Sam

    def __call__(self, photo: Photo, plan: Plan) -> np.ndarray:
        return _cached("automatic", self.sam, photo, lambda: {"masks": automatic(self.sam, photo)})


@dataclass(frozen=True)
class Grid:
    sam: Sam
    side: int
    most: int

    def __call__(self, photo: Photo, plan: Plan) -> np.ndarray:
        def propose() -> cache.Arrays:
            return {"masks": grid(self.sam, self.sam.embed(photo, self.side), self.most)}

        return _cached("grid", self.sam, photo, propose, self.side, self.most)


@dataclass(frozen=True)
class Guided:
    sam: Sam
    side: int
    clip: Clip

    def __call__(self, photo: Photo, plan: Plan) -> np.ndarray:
        def propose() -> cache.Arrays:
            with stage("SAM encoder"):
                embedding = self.sam.embed(photo, self.side)
            with stage("CLIP"):
                evidence = names.evidence(self.clip, photo, plan)
            return {"masks": guided(self.sam, embedding, evidence)}

        wanted = (plan.objects, names.usefulness(plan).tolist())
        return _cached("guided", self.sam, photo, propose, self.side, self.clip.identity, wanted)


Proposals = Automatic | Grid | Guided


def _cached(
    kind: str, sam: Sam, photo: Photo, propose: Callable[[], cache.Arrays], *inputs: object
) -> np.ndarray:
    with stage("SAM masks"):
        return cache.cached(f"{kind} masks", (sam.identity, photo.key, *inputs), propose)["masks"]


def guided(sam: Sam, embedding: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Prompt only where `evidence`, (rows, columns) from 0 to 1, suggests a wanted object."""
    support = resize_map(evidence, (4 * embedding.shape[1], 4 * embedding.shape[2]))
    evidence = evidence.copy()
    kept: list[np.ndarray] = []
    for _ in range(_GUIDED_ROUNDS):
        points = _take_peaks(evidence)
        if not len(points):
            break
        logits, _ = sam.decode(embedding, points)
        for smallest in logits[::3]:  # move on to what these masks have not covered
            evidence *= 1 - 0.7 * resize_map(smallest > 0, evidence.shape)
        for candidate in logits:
            if _stability(candidate) > 0.6:
                mask = _without_strays(candidate > 0, support)
                if _is_new(mask, kept, 0.85):
                    kept.append(mask)
    return _stack(kept, embedding)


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
    found = SamAutomaticMaskGenerator(network).generate(photo.pixels)
    masks = [resize_mask(record["segmentation"], shape) for record in found]
    return np.array([mask for mask in masks if mask.any()], dtype=bool).reshape(-1, *shape)


def _take_peaks(evidence: np.ndarray) -> np.ndarray:
    """The next points as x and y from 0 to 1, damping `evidence` around each."""
    points: list[tuple[float, float]] = []
    while len(points) < _POINTS_A_ROUND and evidence.max() >= _LEAST_EVIDENCE:
        y, x = map(int, np.unravel_index(evidence.argmax(), evidence.shape))
        points.append(((x + 0.5) / evidence.shape[1], (y + 0.5) / evidence.shape[0]))
        for reach, factor in ((1, 0.0), (3, 0.5)):
            evidence[max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1] *= factor
    return np.array(points)


def _without_strays(mask: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Drop islands that lack evidence: SAM likes to add a neighbour of the same material."""
    labels, count = ndimage.label(mask)
    areas = np.bincount(labels[mask], minlength=count + 1)
    means = np.bincount(labels[mask], support[mask], minlength=count + 1) / np.maximum(areas, 1)
    return mask & (means >= 0.25 * means[areas >= areas.max() / 5].max())[labels]


def _stability(logits: np.ndarray) -> float:
    return int((logits > 1).sum()) / max(int((logits > -1).sum()), 1)


def _is_new(mask: np.ndarray, kept: list[np.ndarray], most_overlap: float) -> bool:
    return int(mask.sum()) >= _SMALLEST_MASK and all(
        np.count_nonzero(mask & other) <= most_overlap * np.count_nonzero(mask | other)
        for other in kept
    )


def _stack(masks: list[np.ndarray], embedding: np.ndarray) -> np.ndarray:
    return np.array(masks, dtype=bool).reshape(-1, 4 * embedding.shape[1], 4 * embedding.shape[2])
