"""Frozen features of many photos, in memory-mapped shards."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from afford_lib.encoders.dino import Dino
from afford_lib.encoders.hardware import to_half
from afford_lib.storage import cache
from afford_lib.storage.files import content_digest, digest, file_digest, write_atomic
from afford_lib.storage.images import load_photo, resize_photo
from afford_lib.storage.provenance import code_digests

_SHARD = 64  # photos; a kill loses at most one shard's work
_BATCH = 8


def features_folder() -> Path:
    return cache.cache_folder() / "training features"


def descriptors(dino: Dino, pixels: np.ndarray, beta: float) -> torch.Tensor:
    """Keys, then the class token's attention by head: (batch, rows, columns, width + heads)."""
    features = dino.encode(pixels, beta)
    return torch.cat([features.keys, features.attention], dim=-1)


class FeatureStore:
    """Reads one photo at a time and keeps no mapping open, so memory stays flat."""

    def __init__(self, paths: Sequence[Path], dino: Dino, beta: float, side: int) -> None:
        self._places: dict[Path, tuple[Path, int]] = {}
        maker = (dino.identity, float(beta), side, code_digests(_write_shard))
        for start in tqdm(range(0, len(paths), _SHARD), "features", delay=3, mininterval=5):
            photos = paths[start : start + _SHARD]
            key = digest(maker, [file_digest(path) for path in photos])
            folder = features_folder() / key
            # A shard is named by its own hash, which reveals a damaged one.
            whole = (path for path in folder.glob("*.npy") if file_digest(path) == path.stem)
            shard = next(whole, None) or _write_shard(folder, photos, dino, beta, side)
            cache.mark_used(shard)
            self._places |= {path: (shard, row) for row, path in enumerate(photos)}

    def __getitem__(self, path: Path) -> np.ndarray:
        shard, row = self._places[path]
        return np.array(np.load(shard, mmap_mode="r")[row])


def _write_shard(folder: Path, photos: Sequence[Path], dino: Dino, beta: float, side: int) -> Path:
    pixels = np.stack([resize_photo(load_photo(path).pixels, (side, side)) for path in photos])
    batches = [pixels[start : start + _BATCH] for start in range(0, len(pixels), _BATCH)]
    buffer = io.BytesIO()
    np.save(buffer, np.concatenate([to_half(descriptors(dino, batch, beta)) for batch in batches]))
    return write_atomic(folder / f"{content_digest(buffer.getvalue())}.npy", buffer.getvalue())
