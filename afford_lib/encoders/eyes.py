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
        return self._recent.get(photo.key, lambda: Seen.of(self._recall([photo])[0], self.device))

    def look_ahead(self, photos: list[Photo]) -> None:
        """Encode photos of like proportions together, so that `see` finds them in the cache."""
        for grid in {grid_for(photo.pixels.shape) for photo in photos}:
            self._recall([photo for photo in photos if grid_for(photo.pixels.shape) == grid])

    def encode(self, pixels: np.ndarray) -> cache.Arrays:
        return self._encode_alike([pixels])[0]

    def encode_detail(
        self, pictures: list[np.ndarray], grid: tuple[int, int]
    ) -> list[cache.Arrays]:
        """The cheap half, which is all that a close-up gets."""
        with stage("DINO"):
            views = _at(pictures, grid, self.dino.config["patch_size"])
            tokens = to_half(self.dino.encode(views, self.beta, BLOCKS).tokens)
        pairs = zip(tokens, _at(pictures, grid, GUIDE), strict=True)
        return [{"tokens": own, "pixels": pixels} for own, pixels in pairs]

    def _recall(self, photos: list[Photo]) -> list[cache.Arrays]:
        pictures = [photo.pixels for photo in photos]
        return cache.cached_each(
            "photo features", self.identity, pictures, self._encode_alike, len(pictures)
        )

    def _encode_alike(self, pictures: list[np.ndarray]) -> list[cache.Arrays]:
        grid = grid_for(pictures[0].shape)
        with stage("SigLIP"):
            vectors = self.siglip.patches(_at(pictures, grid, siglip.PATCH))
        pairs = zip(vectors, self.encode_detail(pictures, grid), strict=True)
        return [{"vectors": own} | detail for own, detail in pairs]


def _at(pictures: list[np.ndarray], grid: tuple[int, int], patch: int) -> np.ndarray:
    return np.stack([resize_photo(one, (patch * grid[0], patch * grid[1])) for one in pictures])
