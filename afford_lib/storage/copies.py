"""Telling a resized or recompressed copy of a photo from another frame of a fixed camera.

A perceptual hash finds photos that look alike. A copy then differs a little everywhere, while
another frame differs much in one place, which a thumbnail shows.
"""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.fft
from PIL import Image

_HASH_SIDE = 12
_ALIKE = 22  # of 144 bits; unrelated photos differ in about 72
_THUMBNAIL = 40
_MARKS = 12  # the values that set a frame apart from those alike
_MOST_CHANGE = 24  # of 255, in any value of a copy's thumbnail
Thumbnails = Callable[[int], np.ndarray]


def perceptual_hash(pixels: np.ndarray) -> str:
    """144 bits of the lowest frequencies, which survive resizing and recompression."""
    grey = Image.fromarray(pixels).convert("L").resize((48, 48), Image.Resampling.LANCZOS)
    lowest = scipy.fft.dctn(np.asarray(grey, dtype=np.float64))[:_HASH_SIDE, :_HASH_SIDE]
    return np.packbits(lowest > np.median(lowest)).tobytes().hex()


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    small = Image.fromarray(pixels).resize((_THUMBNAIL,) * 2, Image.Resampling.BILINEAR)
    values = np.asarray(small.convert("YCbCr"))
    return (values // np.array([1, 2, 2], np.uint8)).ravel()  # JPEG keeps colour less well


def look_alike(one: str, other: str) -> bool:
    return bool(len(_alike(one, _table([other]))))


def first_copies(hashes: Sequence[str], thumbnails: np.ndarray) -> list[int]:
    """For each photo, the index of the first that it is a copy of, which may be its own."""
    table, firsts = _table(hashes), list[int]()
    for index, own in enumerate(thumbnails):
        others = _alike(hashes[index], table[:index])
        if len(others):
            places = _marks(own, thumbnails[others[-16:]])
            others = others[_agree(thumbnails[np.ix_(others, places)], own[places])]
        copies = (firsts[other] for other in others if _is_copy(own, thumbnails[other]))
        firsts.append(next(copies, index))
    return firsts


def signatures(hashes: Sequence[str], thumbnails: Thumbnails) -> tuple[str, ...]:
    """What a checkpoint keeps of its photos: hashes, with marks for those that have look-alikes."""
    table, found = _table(hashes), []
    for index, photo_hash in enumerate(hashes):
        others = [other for other in _alike(photo_hash, table)[:9] if other != index]
        if others:
            own, alike = thumbnails(index), np.stack([thumbnails(other) for other in others])
            places = _marks(own, alike)
            if not all(_is_copy(own, other) for other in alike):
                photo_hash += ":" + np.array([places, own[places]], "<u2").tobytes().hex()
        found.append(photo_hash)
    return tuple(dict.fromkeys(found))


def are_known(hashes: Sequence[str], thumbnails: Thumbnails, known: Sequence[str]) -> list[bool]:
    """Whether each photo is a copy of one whose signature is `known`."""
    table = _table([signature.partition(":")[0] for signature in known])

    def fits(own: np.ndarray, signature: str) -> bool:
        marks = np.frombuffer(bytes.fromhex(signature.partition(":")[2]), "<u2").reshape(2, -1)
        return bool(_agree(own[marks[0]], marks[1], _MOST_CHANGE // 2))

    found = []
    for index, photo_hash in enumerate(hashes):
        others = _alike(photo_hash, table)
        own = thumbnails(index) if len(others) else np.empty(0)
        found.append(any(fits(own, known[other]) for other in others))
    return found


def _table(hashes: Sequence[str]) -> np.ndarray:
    padded = "".join(photo_hash.ljust(48, "0") for photo_hash in hashes)
    return np.frombuffer(bytes.fromhex(padded), np.uint64).reshape(-1, 3)


def _alike(photo_hash: str, table: np.ndarray) -> np.ndarray:
    bits = np.bitwise_count(table ^ _table([photo_hash]))
    return np.flatnonzero(bits[:, 0] + bits[:, 1] + bits[:, 2] <= _ALIKE)


def _marks(own: np.ndarray, alike: np.ndarray) -> np.ndarray:
    return np.argsort(-np.abs(own - np.median(alike, axis=0)), kind="stable")[:_MARKS]


def _agree(one: np.ndarray, other: np.ndarray, most: int = _MOST_CHANGE) -> np.ndarray:
    return np.abs(one.astype(int) - other).max(axis=-1, initial=0) <= most


def _is_copy(one: np.ndarray, other: np.ndarray) -> bool:
    change = np.abs(one.astype(int) - other)
    return bool(change.max() <= min(_MOST_CHANGE, 3 + 4 * np.quantile(change, 0.95)))
