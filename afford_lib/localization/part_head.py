"""The shipped localizer's network: from a sub-action and its object's mask to the part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from afford_lib.encoders.blocks import Block, Projection, look_alike
from afford_lib.encoders.eyes import BLOCKS, Seen
from afford_lib.encoders.upsampling import DETAIL, Upsampler, enlarge_cells, to_image
from afford_lib.records import SubAction

TEXTS = 4  # action, object, part, wording
_CUES = 6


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
    grids: list[tuple[Tensor, Tensor, Tensor]]  # each member's cells, and its upsampler's output


@dataclass
class Query:
    texts: Tensor  # (TEXTS, width), from `encode_steps`
    names: Tensor  # SigLIP's (2, width) of the object and the part; zeros for no part
    mask: Tensor  # (h, w) from 0 to 1: where the object is


class _Member(nn.Module):
    def __init__(self, token_width: int, text_width: int, width: int) -> None:
        super().__init__()
        self.project = Projection(token_width, width, dropped=0.25)
        self.from_cues = nn.Linear(_CUES, width)
        self.from_texts = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(TEXTS * text_width, width), nn.GELU()
        )
        self.blocks = nn.ModuleList(Block(width) for _ in range(3))
        self.styles = nn.Linear(width, len(self.blocks) * 2 * width)
        self.upsampler = Upsampler(width)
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
    """An ensemble: on unfamiliar objects its members disagree, which spreads the heat."""

    def __init__(self, token_width: int, text_width: int, width: int, members: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            _Member(token_width, text_width, width) for _ in range(members)
        )

    def prepare(self, seen: Seen) -> Prepared:
        grids = [member.prepare(seen) for member in self.members]  # type: ignore[operator]
        return Prepared(seen.vectors, look_alike(seen.tokens, len(BLOCKS))[1], grids)

    def forward(self, prepared: Prepared, query: Query) -> Tensor:
        """Each member's logits, (members, h, w), that a pixel is on the part."""
        cues = _cues(prepared, query)
        pairs = zip(self.members, prepared.grids, strict=True)
        return torch.stack([m(own, prepared.affinity, query.texts, cues) for m, own in pairs])


def _cues(prepared: Prepared, query: Query) -> Tensor:
    """(rows, columns, cues): the object's mask, and where on it SigLIP sees each name."""
    rows, columns = prepared.vectors.shape[:2]
    mask = functional.adaptive_avg_pool2d(query.mask.cpu()[None], (rows, columns))  # not on MPS
    mask = mask.view(-1, 1).to(prepared.vectors)
    raw = 40 * prepared.vectors.flatten(0, 1) @ query.names.T
    raw = raw - (raw * mask).sum(dim=0) / mask.sum().clamp(min=1e-3)
    smooth = prepared.affinity @ torch.cat([raw, mask], dim=1)
    return torch.cat([3 * mask, raw, smooth * smooth.new_tensor([1, 2, 3])], dim=1).view(
        rows, columns, -1
    )
