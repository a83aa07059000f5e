"""The shipped localizer's network: from a sub-action and its object's mask to the part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from afford_lib.encoders.blocks import Block, Projection, look_alike
from afford_lib.encoders.eyes import BLOCKS, Seen
from afford_lib.encoders.siglip import SHARPNESS
from afford_lib.encoders.upsampling import DETAIL, Upsampler, enlarge_cells, to_image
from afford_lib.records import SubAction

TEXTS = 4  # action, object, part, wording
_CUES, _FURTHER_CUES = 6, 7


def encode_steps(steps: Sequence[SubAction], embed: Callable[[list[str]], np.ndarray]) -> Tensor:
    """(steps, TEXTS, width). A text that a step lacks is a row of zeros."""
    texts = [
        text or ""
        for step in steps
        for text in (step.action.replace("_", " "), step.object, step.part, step.wording)
    ]
    present = np.array([bool(text) for text in texts])[:, None]
    return torch.tensor(embed(texts) * present).unflatten(0, (len(steps), TEXTS))


@dataclass(frozen=True)
class Prepared:
    """All that needs no sub-action, and so is computed once a picture."""

    vectors: Tensor
    affinity: Tensor
    rivals: Tensor | None  # (cells, 1): how well the usual names of parts match
    grids: list[tuple[Tensor, Tensor, Tensor]]  # each member's cells, and its upsampler's output


@dataclass
class Query:
    texts: Tensor  # (TEXTS, width), from `encode_steps`
    names: Tensor  # SigLIP's (2, width) of the object and the part; zeros for no part
    mask: Tensor  # (h, w) from 0 to 1: where the object is


class _Member(nn.Module):
    """With a `token_width` of 0 it is blind: it gets the cues and the texts, and no features."""

    def __init__(self, token_width: int, text_width: int, width: int, cues: int) -> None:
        super().__init__()
        if token_width:
            self.project = Projection(token_width, width, dropped=0.25)
            self.upsampler = Upsampler(width)
        self.from_cues = nn.Linear(cues, width)
        self.from_texts = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(TEXTS * text_width, width), nn.GELU()
        )
        self.blocks = nn.ModuleList(Block(width) for _ in range(3))
        self.styles = nn.Linear(width, len(self.blocks) * 2 * width)
        self.read_out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1 + DETAIL))

    def prepare(self, seen: Seen) -> tuple[Tensor, Tensor, Tensor]:
        grid = self.project(seen.tokens)
        return grid, *self.upsampler(grid, seen.pixels)

    def forward(
        self, own: tuple[Tensor, ...], affinity: Tensor, texts: Tensor, cues: Tensor
    ) -> Tensor:
        grid, weights, detail = own
        grid = (grid + self.from_cues(cues))[None]
        styles = self.styles(self.from_texts(texts.flatten()[None] * texts.shape[1] ** 0.5))
        for block, style in zip(self.blocks, styles.chunk(len(self.blocks), dim=1), strict=True):
            grid = block(grid, affinity, style)
        fine = enlarge_cells(weights, self.read_out(grid[0]))
        logits = fine[..., :1] + (fine[..., 1:] * detail).sum(dim=2, keepdim=True) / 2
        return 2 * to_image(logits, grid.shape[1:])[0] - 3


class PartHead(nn.Module):
    """An ensemble. Its blind members cannot learn how the training objects look, so they do better
    on other kinds; where the members disagree, the heat spreads."""

    rivals: Tensor | None

    def __init__(
        self,
        token_width: int,
        text_width: int,
        width: int,
        members: int,
        blind: int = 0,
        rivals: int = 0,
        name_width: int = 0,
    ) -> None:
        """With `rivals`, SigLIP's vectors of that many parts' names, it gets the further cues."""
        super().__init__()
        self.register_buffer("rivals", torch.zeros(rivals, name_width) if rivals else None)
        cues = _CUES + _FURTHER_CUES * bool(rivals)
        self.members = nn.ModuleList(
            _Member(token_width, text_width, width, cues) for _ in range(members)
        )
        self.blind = nn.ModuleList(_Member(0, text_width, width, cues) for _ in range(blind))

    def prepare(self, seen: Seen) -> Prepared:
        grids = [member.prepare(seen) for member in self.members]  # type: ignore[operator]
        grid, weights, detail = grids[0]
        grids += [(torch.zeros_like(grid), weights.detach(), detail.detach())] * len(self.blind)
        rivals = None
        if self.rivals is not None:
            matches = SHARPNESS * seen.vectors.flatten(0, 1) @ self.rivals.T
            rivals = matches.logsumexp(dim=1, keepdim=True)
        return Prepared(seen.vectors, look_alike(seen.tokens, len(BLOCKS))[1], rivals, grids)

    def forward(self, prepared: Prepared, query: Query) -> Tensor:
        """Each member's logits, (members, h, w), that a pixel is on the part."""
        cues = _cues(prepared, query)
        pairs = zip((*self.members, *self.blind), prepared.grids, strict=True)
        return torch.stack([m(own, prepared.affinity, query.texts, cues) for m, own in pairs])


def _cues(prepared: Prepared, query: Query) -> Tensor:
    """(rows, columns, cues): the object's mask, and where on it SigLIP sees each name."""
    rows, columns = prepared.vectors.shape[:2]
    mask = functional.adaptive_avg_pool2d(query.mask.cpu()[None], (rows, columns))  # not on MPS
    mask = mask.view(-1, 1).to(prepared.vectors)
    raw = 40 * prepared.vectors.flatten(0, 1) @ query.names.T
    raw = raw - (raw * mask).sum(dim=0) / mask.sum().clamp(min=1e-3)
    smooth = prepared.affinity @ torch.cat([raw, mask], dim=1)
    cues = [3 * mask, raw, smooth * smooth.new_tensor([1, 2, 3])]
    if prepared.rivals is not None:
        odds = SHARPNESS * prepared.vectors.flatten(0, 1) @ query.names[1:].T - prepared.rivals
        cues.append(_over_object(odds * query.names[1].any(), prepared.affinity, mask))
        cues.append(_shape(query.mask, rows, columns))
    return torch.cat([cue.to(mask) for cue in cues], dim=1).view(rows, columns, -1)


def _over_object(odds: Tensor, affinity: Tensor, mask: Tensor) -> Tensor:
    """(cells, 3): the odds that a cell is the part and no other, against the object's others."""
    odds = torch.cat([odds, affinity @ odds], dim=1)
    odds = odds - (odds * mask).sum(dim=0) / mask.sum().clamp(min=1e-3)
    best = (odds[:, 1:] - 100 * (mask < mask.max() / 2)).max()
    return torch.cat([odds, 3 * (2 * (odds[:, 1:] - best)).clamp(max=0).exp()], dim=1)


def _shape(mask: Tensor, rows: int, columns: int) -> Tensor:
    """(cells, 4): how deep in its piece of the mask a cell lies, how thick the piece is there, how
    high up it is, and how far out. These carry over to kinds of object that it never saw."""
    inside = functional.adaptive_avg_pool2d(mask.cpu()[None], (2 * rows, 2 * columns))[0] > 0.4
    pieces, _ = ndimage.label(inside.numpy(), np.ones((3, 3)))
    depth = ndimage.distance_transform_edt(np.pad(pieces > 0, 1))[1:-1, 1:-1]
    cues = np.zeros((4, *pieces.shape), np.float32)
    for number, box in enumerate(ndimage.find_objects(pieces), start=1):
        own = pieces[box] == number
        deep, (y, x) = depth[box] * own, own.nonzero()
        thick = ndimage.maximum_filter(deep, 1 + int(deep.max()))
        out = np.hypot(y - y.mean(), x - x.mean())
        height = (y + 0.5) / len(own)
        facts = [deep[own] / deep.max(), thick[own] / deep.max(), height, out / max(out.max(), 1)]
        cues[(slice(None), *box)][:, own] = 4 * np.array(facts) - 2
    return functional.avg_pool2d(torch.from_numpy(cues), 2).flatten(1).T
