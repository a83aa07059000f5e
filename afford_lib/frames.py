"""Reading the photos of a folder or a stream, one at a time, past those that are damaged."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from afford_lib.errors import InputError, tell
from afford_lib.storage.files import StrPath
from afford_lib.storage.images import ImageLike, Photo, list_photos, load_photo
from afford_lib.storage.privacy import redact


@dataclass(frozen=True)
class Frame:
    source: Path | int  # its file, or else its place in the stream
    photo: Photo  # one black pixel, if it has an error
    error: str | None = None


def list_frames(photos: StrPath | Iterable[ImageLike]) -> Iterable[ImageLike]:
    """A folder's photos, or `photos` themselves once they are known to be several."""
    if isinstance(photos, str | os.PathLike):
        if not Path(photos).expanduser().is_dir():
            raise InputError(f"{photos} is not a folder. For one photo, use predict.")
        if not (paths := list_photos(photos)):
            raise InputError(f"There are no photos in {photos}.")
        return paths
    shape = getattr(photos, "shape", None)  # a Series of paths has one axis, and a video four
    if not isinstance(photos, Iterable) or (shape is not None and len(shape) not in (1, 4)):
        raise InputError("Pass a folder or an iterable of photos. For one photo, use predict.")
    return photos


def read_batches(images: Iterable[ImageLike], size: int) -> Iterator[list[Frame]]:
    batch = []
    try:
        for frame in _read(images):
            batch.append(frame)
            if len(batch) == size:
                yield batch
                batch = []
    except Exception:  # the frames that a failing camera has given are still answered
        yield batch
        raise
    yield batch


def _read(images: Iterable[ImageLike]) -> Iterator[Frame]:
    """Each is copied as it arrives, since a camera may reuse its buffer."""
    for index, image in enumerate(images):
        source = Path(image) if isinstance(image, str | os.PathLike) else index
        try:
            frame = Frame(source, load_photo(image))
        except InputError as error:
            frame = Frame(source, Photo(np.zeros((1, 1, 3), np.uint8), (1, 1)), redact(str(error)))
            tell(f"Skipping photo {index}. {frame.error}")
        yield frame
