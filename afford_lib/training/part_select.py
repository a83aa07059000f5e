"""LOCATE's PartSelect and losses, batched. Patches are flattened into one axis."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

PROTOTYPES = 3
_ACTIVE = 0.6  # of the scaled exocentric map
_LEAST_SCORE = 0.6
_MARGIN = 0.5
_ITERATIONS = 10


@dataclass(frozen=True)
class Selection:
    prototype: Tensor  # (batch, width): the best of the three
    valid: Tensor  # bool (batch): whether it is good enough to use
    scores: Tensor  # (batch, PROTOTYPES)
    similarity: Tensor  # (batch, PROTOTYPES, patches), to the egocentric patches
    active: Tensor  # bool (batch, photos, patches): the exocentric patches that were clustered


def scale(maps: Tensor) -> Tensor:
    """Min-max along the last axis."""
    low, high = maps.amin(dim=-1, keepdim=True), maps.amax(dim=-1, keepdim=True)
    return (maps - low) / (high - low + 1e-10)


def above_mean(values: Tensor) -> Tensor:
    return values > values.mean(dim=-1, keepdim=True)


def salient_patches(attention: Tensor) -> Tensor:
    """Class-token attention (batch, heads, patches) to bool (batch, patches)."""
    return above_mean(above_mean(attention).float().mean(dim=1))


def cluster(points: Tensor, used: Tensor) -> Tensor:
    """Euclidean k-means of the `used` among (batch, n, width), begun from far-apart points."""
    rows = torch.arange(len(points), device=points.device)
    centres = used[:, None].float() @ points / used.sum(dim=1).clamp(min=1)[:, None, None]
    for index in range(PROTOTYPES):
        distance = torch.cdist(points, centres).amin(dim=2).masked_fill(~used, -1)
        farthest = points[rows, distance.argmax(dim=1)][:, None]
        centres = torch.cat([centres, farthest], dim=1) if index else farthest
    for _ in range(_ITERATIONS):
        nearest = (centres.square().sum(dim=2)[:, None] - 2 * points @ centres.mT).argmin(dim=2)
        members = (functional.one_hot(nearest, PROTOTYPES) * used[..., None]).mT.float()
        counts = members.sum(dim=2, keepdim=True)
        centres = torch.where(counts > 0, members @ points / counts.clamp(min=1), centres)
    return centres


@torch.no_grad()
def select_part(exo_keys: Tensor, exo_maps: Tensor, ego_keys: Tensor, salient: Tensor) -> Selection:
    """Of the things that an interaction shows (hand, part, background), find the object's part.

    `exo_keys` is (batch, photos, patches, width), and `exo_maps` the true action's raw maps.
    """
    active = scale(exo_maps) > _ACTIVE
    prototypes = cluster(exo_keys.flatten(1, 2), active.flatten(1))
    similarity = functional.normalize(prototypes, dim=2) @ functional.normalize(ego_keys, dim=2).mT
    similar, salient = above_mean(similarity), salient[:, None]
    precision = (similar & salient).sum(dim=2) / similar.sum(dim=2).clamp(min=1)
    containment = salient.sum(dim=2) / (similar | salient).sum(dim=2).clamp(min=1)
    scores = (precision + containment) / 2
    score, best = scores.max(dim=1)
    valid = (score >= _LEAST_SCORE) & (active.flatten(1).sum(dim=1) >= PROTOTYPES)
    chosen = prototypes[torch.arange(len(best), device=best.device), best]
    return Selection(chosen, valid, scores, similarity, active)


def prototype_loss(ego_keys: Tensor, ego_map: Tensor, selection: Selection) -> Tensor:
    """Pull the descriptors under the egocentric map towards the part's prototype."""
    embedding = (scale(ego_map)[..., None] * ego_keys).mean(dim=1)
    distance = 1 - functional.cosine_similarity(embedding, selection.prototype)
    losses = (distance - _MARGIN).clamp(min=0) * selection.valid
    return losses.sum() / selection.valid.sum().clamp(min=1)


def concentration_loss(maps: Tensor) -> Tensor:
    """The mean spatial variance of (batch, actions, rows, columns)."""
    weights = scale(maps.flatten(2)) + 1e-3
    weights = weights / weights.sum(dim=2, keepdim=True)
    axes = (2 * torch.arange(n, device=maps.device) / n - 1 for n in maps.shape[2:])
    coordinates = torch.cartesian_prod(*axes)
    return (weights @ coordinates.square() - (weights @ coordinates).square()).sum(dim=2).mean()
