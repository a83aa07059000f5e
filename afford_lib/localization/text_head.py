"""The network of format 1's "text" checkpoints, which users have trained and still open."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from afford_lib.localization.part_head import TEXTS

UPSCALE = 2


class _Block(nn.Module):
    """Looks at a neighbourhood and at the whole view, as the text directs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.local = nn.Conv2d(width, width, 5, padding=2, groups=width)
        self.norm = nn.LayerNorm(width)
        self.modulate = nn.Linear(width, 2 * width)
        self.attend = nn.Linear(width, 1)
        self.context = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, grid: Tensor, query: Tensor) -> Tensor:
        nearby = self.local(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        scale, shift = self.modulate(query)[:, None, None].chunk(2, dim=-1)
        mixed = self.norm(grid + nearby) * (1 + scale) + shift
        patches = mixed.flatten(1, 2)
        pooled = self.attend(patches).softmax(dim=1).mT @ patches
        return grid + self.mlp(mixed + self.context(pooled)[:, None])


class _Member(nn.Module):
    def __init__(self, token_width: int, text_width: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(token_width, width)
        self.query = nn.Sequential(
            nn.Dropout(0.1),
            nn.Linear(TEXTS * text_width, width),
            nn.GELU(),
            nn.Linear(width, width),
        )
        self.blocks = nn.ModuleList(_Block(width) for _ in range(2))
        self.read = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, UPSCALE**2))

    def forward(self, tokens: Tensor, texts: Tensor) -> Tensor:
        grid = self.project(tokens)
        query = self.query(texts.flatten(1) * texts.shape[-1] ** 0.5)
        for block in self.blocks:
            grid = block(grid, query)
        logits = functional.pixel_shuffle(self.read(grid).permute(0, 3, 1, 2), UPSCALE)[:, 0]
        return logits.flatten(1).log_softmax(dim=1).view_as(logits)


class TextHead(nn.Module):
    """An ensemble: on unfamiliar objects its members disagree, which spreads the heat."""

    def __init__(self, token_width: int, text_width: int, width: int, members: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            _Member(token_width, text_width, width) for _ in range(members)
        )

    def forward(self, tokens: Tensor, texts: Tensor) -> Tensor:
        """Each member's log-probabilities, (members, batch, 2 × rows, 2 × columns)."""
        return torch.stack([member(tokens, texts) for member in self.members])
