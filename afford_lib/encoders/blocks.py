"""The block that both trained heads are stacks of."""

import torch
from torch import Tensor, nn


class Block(nn.Module):
    """Each cell hears its neighbours, the cells that look like it, and the strongest of all."""

    def __init__(self, width: int, shared: int = 16) -> None:
        super().__init__()
        self.nearby = nn.Conv2d(width, width, 5, padding=2, groups=width)
        self.norm = nn.LayerNorm(width)
        self.send, self.receive = nn.Linear(width, shared), nn.Linear(shared, width, bias=False)
        self.overall = nn.Linear(width, width, bias=False)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, grid: Tensor, affinity: Tensor, style: Tensor | None = None) -> Tensor:
        """`grid` is (batch, rows, columns, width); the rows of `affinity` sum to 1.

        `style`, (batch, 2 × width), scales and shifts the channels.
        """
        mixed = self.norm(grid + self.nearby(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))
        if style is not None:
            scale, shift = style[:, None, None].chunk(2, dim=-1)
            mixed = torch.addcmul(shift, mixed, 1 + scale)
        sent = self.send(mixed).flatten(1, 2).transpose(0, 1)  # one product for the whole batch
        heard = (affinity @ sent.flatten(1)).view_as(sent).transpose(0, 1)
        strongest = self.overall(mixed.flatten(1, 2).max(dim=1).values)[:, None, None]
        return grid + self.mlp(mixed + self.receive(heard).view_as(grid) + strongest)


def look_alike(tokens: Tensor, blocks: int) -> tuple[Tensor, Tensor]:
    """The last block's tokens as unit vectors (cells, width), and the cells' affinity by them."""
    unit = nn.functional.normalize(tokens.flatten(0, 1).chunk(blocks, dim=1)[-1], dim=1)
    return unit, (12 * unit @ unit.T).softmax(dim=1)


class Projection(nn.Linear):
    """From DINO's tokens, which spread about 2, with whole channels dropped while it trains."""

    def __init__(self, token_width: int, width: int, dropped: float) -> None:
        super().__init__(token_width, width)
        self.dropped = dropped

    def forward(self, tokens: Tensor) -> Tensor:
        kept = nn.functional.dropout(
            self.weight.new_ones(self.in_features), self.dropped, self.training
        )
        return nn.functional.linear(tokens, self.weight * kept / 5, self.bias)
