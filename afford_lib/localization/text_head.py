"""The shipped localizer: small networks that turn DINO tokens and a sub-action into a map."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from afford_lib.records import SubAction

TEXTS = 4  # action, object, part, wording
UPSCALE = 2
SIDE = 448  # of the backbone's input; small crops get half
WIDTH = 64


def encode_steps(steps: Sequence[SubAction], embed: Callable[[list[str]], np.ndarray]) -> Tensor:
    """(steps, TEXTS, width). A text that a step lacks is a row of zeros."""
    texts = [
        text or ""
        for step in steps
        for text in (step.action.replace("_", " "), step.object, step.part, step.wording)
    ]
    present = np.array([bool(text) for text in texts])[:, None]
    return torch.tensor(embed(texts) * present).unflatten(0, (len(steps), TEXTS))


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

    def forward(self, grid: Tensor, texts: Tensor) -> Tensor:
        """`grid` is the output of `project`."""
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

    def project(self, tokens: Tensor) -> list[Tensor]:
        """The costly part, which needs no text. `tokens` is (batch, rows, columns, channels)."""
        return [member.get_submodule("project")(tokens) for member in self.members]

    def forward(self, grids: list[Tensor], texts: Tensor) -> Tensor:
        """Each member's log-probabilities, (members, batch, 2 × rows, 2 × columns).

        `grids` is from `project`, and `texts` from `encode_steps`.
        """
        return torch.stack([m(grid, texts) for m, grid in zip(self.members, grids, strict=True)])
