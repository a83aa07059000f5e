"""LOCATE's head, which the paper trains from action labels alone."""

from torch import Tensor, nn
from torch.nn import functional


def _convolutions(width: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for _ in range(2):
        layers += [nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*layers)


class LocateHead(nn.Module):
    def __init__(self, width: int, actions: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.exocentric = _convolutions(width)
        self.egocentric = _convolutions(width)
        self.classify = nn.Conv2d(width, actions, 1)

    def forward(self, keys: Tensor, *, exocentric: bool = False) -> Tensor:
        """Descriptors (batch, rows, columns, width) to raw maps (batch, actions, rows, columns)."""
        branch = self.exocentric if exocentric else self.egocentric
        # Contiguous, since BatchNorm's gradient on MPS was wrong for channels-last tensors.
        grid = (keys + self._refine(keys)).permute(0, 3, 1, 2).contiguous()
        return self.classify(branch(grid))

    def _refine(self, keys: Tensor) -> Tensor:
        """`mlp(keys)`, with the norm folded into the first layer: no patch needs a gradient."""
        norm, first = (dict(self.mlp[i].named_parameters()) for i in (0, 1))
        weight, bias = (
            first["weight"] * norm["weight"],
            first["bias"] + first["weight"] @ norm["bias"],
        )
        normed = functional.layer_norm(keys, keys.shape[-1:])
        return self.mlp[2:](functional.linear(normed, weight, bias))
