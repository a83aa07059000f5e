"""Enlarging a map of cells along the photo's own edges, for both trained heads."""

import torch
from torch import Tensor, nn
from torch.nn import functional

SCALE = 4  # map pixels a cell
GUIDE = 2 * SCALE  # photo pixels a cell
DETAIL = 16


class Upsampler(nn.Module):
    """Each fine pixel is a mix of the nine cells around it, weighted by how alike they look."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_pixels = nn.Conv2d(3, DETAIL, 4, stride=2, padding=1)
        self.from_cells = nn.Linear(width, SCALE**2 * DETAIL)
        self.refine = nn.Conv2d(DETAIL, DETAIL, 3, padding=1)
        self.key = nn.Linear(width + DETAIL, DETAIL)
        fine = (torch.arange(SCALE) + 0.5) / SCALE - 0.5
        around = torch.arange(-1.0, 2)
        distances = torch.cdist(
            torch.cartesian_prod(fine, fine), torch.cartesian_prod(around, around)
        )
        self.nearness = nn.Parameter(-2 * distances**2)

    def forward(self, grid: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Weights (cells, SCALE², 9) and detail (cells, SCALE², DETAIL), from a 3-D `grid`."""
        rows, columns, width = grid.shape
        grid = functional.layer_norm(grid, (width,))
        coarse = to_image(self.from_cells(grid).view(-1, SCALE**2, DETAIL), (rows, columns))
        fine = functional.relu(self.from_pixels(pixels[None].permute(0, 3, 1, 2)) + coarse[None])
        fine = self.refine(fine)[0].permute(1, 2, 0).reshape(rows, SCALE, columns, SCALE, DETAIL)
        detail = fine.transpose(1, 2).reshape(-1, SCALE**2, DETAIL)
        keys = self.key(torch.cat([grid, detail.mean(dim=1).view(rows, columns, -1)], dim=2))
        # Cosines, since an unbounded match would soon pick one cell, and stop learning.
        detail, keys = functional.normalize(detail, dim=2), functional.normalize(keys, dim=2)
        return (4 * detail @ _neighbours(keys).mT + self.nearness).softmax(dim=2), detail


def enlarge_cells(weights: Tensor, grid: Tensor) -> Tensor:
    """(rows, columns, channels) to (cells, SCALE², channels)."""
    return weights @ _neighbours(grid)


def to_image(fine: Tensor, grid: tuple[int, ...]) -> Tensor:
    """(cells, SCALE², channels) to (channels, SCALE × rows, SCALE × columns)."""
    rows, columns = grid[:2]
    blocks = fine.reshape(rows, columns, SCALE, SCALE, -1).transpose(1, 2)
    return blocks.reshape(SCALE * rows, SCALE * columns, -1).permute(2, 0, 1)


def _neighbours(grid: Tensor) -> Tensor:
    rows, columns = grid.shape[:2]
    index = torch.arange(rows * columns, device=grid.device).view(1, 1, rows, columns).float()
    around = functional.unfold(functional.pad(index, (1, 1, 1, 1), mode="replicate"), 3)[0].T
    return grid.flatten(0, 1).index_select(0, around.flatten().long()).view(rows * columns, 9, -1)
