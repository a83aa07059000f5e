"""What the grounder has learnt of particular classes, beside what SigLIP says of any name."""

import torch
from torch import Tensor, nn

from afford_lib.encoders.eyes import Seen

_WIDTH = 192


def cell_features(seen: Seen) -> Tensor:
    """(cells, channels): DINO's and SigLIP's, spread about alike."""
    return torch.cat([seen.tokens / 6, 9 * seen.vectors], dim=2).flatten(0, 1)


class Probe(nn.Module):
    """Which of the classes that training showed often does a cell belong to, if any?"""

    centre: Tensor

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels))
        self.layers = nn.Sequential(
            nn.Dropout(0.3), nn.Linear(channels, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, classes + 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        """Logits (cells, classes + 1); the last is for anything else."""
        return self.layers(features - self.centre)

    @torch.no_grad()
    def chances(self, seen: Seen, affinity: Tensor) -> Tensor:
        """(2, cells, classes): for each cell alone, and together with those that look like it."""
        logits = self.layers[1:](cell_features(seen) - self.centre)  # never with dropout
        return torch.stack([logits, (logits + affinity @ logits) / 2]).softmax(dim=2)[..., :-1]
