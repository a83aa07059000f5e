"""From a name's map to one region for each physical object, with the chance that it is real."""

import numpy as np
import torch
from scipy import ndimage, spatial, special
from scipy.cluster import hierarchy
from scipy.sparse import csgraph
from scipy.spatial import distance
from torch import Tensor
from torch.nn import functional

from afford_lib.encoders.siglip import SHARPNESS
from afford_lib.encoders.upsampling import SCALE
from afford_lib.grounding.decoder import ObjectDecoder, Reading
from afford_lib.storage.images import resize_map

_FAINTEST = -4.0  # a logit below which nothing is proposed
_CLEAR_GAP = 3 * SCALE  # map pixels
_LEAST_PIECE = 0.4  # of the largest: a smaller piece may be a hidden object's far end
_LEAST_BORDER = 10  # pairs of neighbouring cells
_SEAM = 0.2  # their mean chance of belonging to different objects
_MOST = 30  # objects of one name
REGION_FACTS = 6


def split(
    reading: Reading, logits: Tensor, apart: float = 0.65, rejoin: bool = False
) -> list[np.ndarray]:
    """Bool masks of the objects in one name's enlarged `logits`.

    Cells are grouped until the mean chance that they belong to different objects reaches `apart`.
    """
    if (peak := float(logits.max())) < _FAINTEST:
        return []
    by_cell = functional.max_pool2d(logits[None], SCALE)[0]
    cells = (by_cell.flatten() > min(-1.5, peak - 1.5)).nonzero()[:, 0]
    groups = torch.zeros_like(cells)
    if len(cells) > 1:
        different = (-ObjectDecoder.same_object(reading.instances[cells])).sigmoid().cpu().numpy()
        tree = hierarchy.linkage(distance.squareform(different, checks=False), "average")
        labels = hierarchy.fcluster(tree, apart, "distance") - 1
        if rejoin:
            places = np.stack(np.unravel_index(cells.cpu().numpy(), by_cell.shape), axis=1)
            labels = rejoined(labels, places, different)
        groups += torch.from_numpy(labels).to(groups)
    members = by_cell.new_zeros(int(groups.max()) + 1, by_cell.numel())
    members[groups, cells] = 1
    shares = ObjectDecoder.enlarge(reading, members.unflatten(1, by_cell.shape)).cpu().numpy()
    owners, values = np.where(shares.any(axis=0), shares.argmax(axis=0), -1), logits.cpu().numpy()
    found = []
    for own in (owners == group for group in range(len(members))):
        if own.any():  # a doubtful object is outlined at half its own peak
            best = values[own].max()
            outline = own & (values > special.logit(0.45 * special.expit(best)))
            found += [(values[piece].max(), piece) for piece in _clear_pieces(outline)]
    return [mask for _, mask in sorted(found, key=lambda pair: -pair[0])[:_MOST]]


def rejoined(labels: np.ndarray, places: np.ndarray, different: np.ndarray) -> np.ndarray:
    """The cells' `labels`, with groups joined that share a long border and no seam along it.

    A long object's ends seem to be different objects, but its halves run into each other.
    """
    one, other = spatial.KDTree(places).query_pairs(1, output_type="ndarray").T
    count, sides = labels.max() + 1, (labels[one], labels[other])
    lengths, seams = np.zeros((2, count, count))
    np.add.at(lengths, sides, 1)
    np.add.at(seams, sides, different[one, other])
    lengths, seams = lengths + lengths.T, seams + seams.T
    is_joined = (lengths >= _LEAST_BORDER) & (seams < _SEAM * lengths)
    return csgraph.connected_components(is_joined)[1][labels]


def _clear_pieces(mask: np.ndarray) -> list[np.ndarray]:
    """Large pieces with a clear gap between them, since the embedding can confuse twins."""
    pieces, _ = ndimage.label(ndimage.maximum_filter(mask, _CLEAR_GAP))
    areas = np.bincount(pieces[mask])
    if len(large := np.flatnonzero(areas >= _LEAST_PIECE * areas.max())) < 2:
        return [mask]
    _, nearest = ndimage.distance_transform_edt(~np.isin(pieces, large), return_indices=True)
    return [mask & (pieces[tuple(nearest)] == number) for number in large]


def region_facts(
    reading: Reading, text: Tensor, logits: Tensor, probed: Tensor, mask: np.ndarray
) -> np.ndarray:
    """What a region's score is a logistic function of: 1, its size, the decoder's mean logit,
    SigLIP's own match with `text`, of the best cell and of all together, and the probe's."""
    inside = torch.from_numpy(resize_map(mask, logits.shape)).to(logits.device)
    shares = functional.avg_pool2d(inside[None], SCALE).flatten()
    core = shares >= shares.max() / 3
    odds = SHARPNESS * reading.vectors[core] @ text - reading.rivals[0][core]
    pooled = functional.normalize(shares @ reading.vectors, dim=0) @ text
    mean = (logits * inside).sum() / inside.sum().clamp(min=1e-6)
    matches = (mean, odds.max(), 16 * pooled, functional.normalize(shares, 1, dim=0) @ probed)
    return np.array([1, np.log(mask.mean()) + 5, *map(float, matches)])
