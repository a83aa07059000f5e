"""Frozen features of many pictures, read from the cache one at a time so that memory stays flat."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from afford_lib.errors import AffordError
from afford_lib.storage import cache
from afford_lib.storage.files import digest
from afford_lib.storage.provenance import code_digests

_NAME = "training features"


def features_folder() -> Path:
    return cache.cache_folder() / _NAME


class FeatureStore:
    """`maker` identifies the weights and settings of `encode`."""

    def __init__(self, maker: object, encode: Callable[[np.ndarray], cache.Arrays]) -> None:
        code = code_digests(encode)
        cache.explain((_NAME, encode.__qualname__), _NAME, {"code": code})
        self._maker, self._encode = digest(maker, code), encode

    def add(self, pixels: np.ndarray) -> str:
        """The key of a picture's features, which are computed unless they are there and whole."""
        key = digest(self._maker, pixels)
        if cache.lookup(_NAME, key) is None:
            cache.store(_NAME, key, self._encode(pixels))
        return key

    def __getitem__(self, key: str) -> cache.Arrays:
        if (arrays := cache.lookup(_NAME, key)) is None:
            raise AffordError(f"Features are missing from {features_folder()}; is the disk full?")
        return arrays

    def __getstate__(self) -> dict[str, object]:
        return {"_maker": self._maker}  # a loader's workers only read
