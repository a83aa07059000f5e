"""Text vectors that are computed once: shipped for the vocabulary, and cached for the rest."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from afford_lib.encoders.weights import Weights
from afford_lib.storage import cache
from afford_lib.storage.files import write_atomic

Encode = Callable[[list[str]], np.ndarray]
_REMEMBERED = 20_000


class KnownVectors:
    """With `shipped` made by these very `weights`, its texts need no network to be loaded."""

    def __init__(self, title: str, weights: Weights, shipped: Path) -> None:
        self.title, self.weights, self.path = title, weights, shipped
        self._recent: dict[str, np.ndarray] = {}

    @cached_property
    def shipped(self) -> dict[str, np.ndarray]:
        if not self.path.is_file():
            return {}
        with safetensors.safe_open(self.path, "np") as file:
            if file.metadata()["weights"] != self.weights.identity:
                return {}
            texts = json.loads(file.metadata()["texts"])
            rounded = file.get_tensor("vectors").astype(np.float32)
        vectors = rounded / np.linalg.norm(rounded, axis=1, keepdims=True)
        return dict(zip(texts, vectors.astype(np.float16), strict=True))

    def get(self, texts: Sequence[str], maker: str, encode: Encode) -> np.ndarray:
        """Unit vectors, float32 (texts, width). `maker` identifies `encode`'s weights."""
        known = self._recent = self._recent if len(self._recent) < _REMEMBERED else {}
        known.update((text, self.shipped[text]) for text in texts if text in self.shipped)
        if new := sorted({t for t in texts if t not in known}, key=lambda t: (len(t), t)):
            known.update(
                zip(new, cache.cached_rows(self.title, maker, new, encode, 32), strict=True)
            )
        return np.stack([known[text] for text in texts]).astype(np.float32)

    def ship(self, texts: Sequence[str], vectors: np.ndarray) -> Path:
        """Only their directions count, so `vectors` may be rounded to any type."""
        metadata = {"weights": self.weights.identity, "texts": json.dumps(list(texts))}
        content = safetensors.numpy.save({"vectors": vectors}, metadata)
        return write_atomic(self.path, content)
