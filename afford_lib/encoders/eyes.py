"""One look at a picture: SigLIP's and DINO's features on one grid, for grounder and localizer."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from afford_lib.encoders import siglip
from afford_lib.encoders.dino import Dino
from afford_lib.encoders.hardware import to_half
from afford_lib.encoders.siglip import Siglip
from afford_lib.encoders.upsampling import GUIDE
from afford_lib.storage import cache
from afford_lib.storage.images import Photo, resize_photo
from afford_lib.timing import stage

CELLS = 768  # 32 × 24 for a photo of 4:3
BLOCKS = (-7, -4, -1)  # of DINO: edges and parts from the earlier ones, and kinds from the last


def grid_for(shape: tuple[int, ...], cells: int = CELLS) -> tuple[int, int]:
    """Rows and columns in about these proportions, so that every photo costs the same."""
    aspect = min(max(shape[1] / shape[0], 1 / 4), 4)
    return round((cells / aspect) ** 0.5), round((cells * aspect) ** 0.5)


@dataclass
class Seen:
    vectors: Tensor  # SigLIP's, unit: (rows, columns, width)
    tokens: Tensor  # DINO's BLOCKS, joined: (rows, columns, channels)
    pixels: Tensor  # about -2 to 2: (GUIDE × rows, GUIDE × columns, 3)

    @classmethod
    def of(cls, arrays: cache.Arrays, device: torch.device) -> "Seen":
        vectors, tokens, pixels = (
            torch.from_numpy(arrays[name]).to(device).float()
            for name in ("vectors", "tokens", "pixels")
        )
        return cls(vectors, tokens, pixels / 64 - 2)


class Eyes:
    def __init__(self, siglip: Siglip, dino: Dino, beta: float) -> None:
        self.siglip, self.dino, self.beta = siglip, dino, beta
        self.device = dino.hardware.device
        self._recent = cache.Recent[Seen](2)

    @property
    def identity(self) -> str:
        return f"{self.siglip.identity} {self.dino.identity} {float(self.beta)}"

    def fingerprints(self) -> dict[str, str]:
        return {"backbone": self.dino.weights.fingerprint, "clip": self.siglip.weights.fingerprint}

    def see(self, photo: Photo) -> Seen:
        def recall() -> Seen:
            inputs = (self.identity, photo.key)
            arrays = cache.cached("photo features", inputs, lambda: self.encode(photo.pixels))
            return Seen.of(arrays, self.device)

        return self._recent.get(photo.key, recall)

    def encode(self, pixels: np.ndarray) -> cache.Arrays:
        grid = grid_for(pixels.shape)
        with stage("SigLIP"):
            vectors = self.siglip.patches(_at(pixels, grid, siglip.PATCH))
        return {"vectors": vectors} | self.encode_detail(pixels, grid)

    def encode_detail(self, pixels: np.ndarray, grid: tuple[int, int]) -> cache.Arrays:
        """The cheap half, which is all that a close-up gets."""
        with stage("DINO"):
            view = _at(pixels, grid, self.dino.config["patch_size"])
            tokens = self.dino.encode(view[None], self.beta, BLOCKS).tokens[0]
        return {"tokens": to_half(tokens), "pixels": _at(pixels, grid, GUIDE)}


def _at(pixels: np.ndarray, grid: tuple[int, int], patch: int) -> np.ndarray:
    return resize_photo(pixels, (patch * grid[0], patch * grid[1]))
