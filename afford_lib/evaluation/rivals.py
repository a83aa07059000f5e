"""Maps from other methods: a function, or a folder of files."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from afford_lib.datasets.samples import Dataset, Sample, photo_facts
from afford_lib.errors import InputError
from afford_lib.prediction import Prediction
from afford_lib.storage.files import is_stray
from afford_lib.storage.images import (
    PHOTO_SUFFIXES,
    as_map,
    check_proportions,
    load_image,
    match_shape,
    resize_map,
)
from afford_lib.storage.masks import load_mask

Answer = Prediction | np.ndarray  # a map is at the photo's size


def answer_by_function(
    function: Callable[[Image.Image, str], Any], given: str, sample: Sample
) -> Answer:
    text = str(sample.action) if given == "action" else sample.instruction
    answer = function(load_image(sample.image), text)
    shape = photo_facts(sample.image).shape
    if not isinstance(answer, Prediction):
        return over_photo(answer, shape, "The function's map")
    check_proportions(answer.photo.shape, shape, "The function's prediction")
    return answer


def answer_by_file(maps: dict[Sample, Path], sample: Sample) -> Answer:
    return _read_map(maps[sample], sample)


def find_maps(folder: Path, dataset: Dataset) -> dict[Sample, Path]:
    """Each sample's file: named like its mask, below as many of the mask's folders as it takes."""
    if not folder.is_dir():
        raise InputError(f"There is no folder of maps at {folder}.")
    files: dict[tuple[str, ...], list[Path]] = {}
    for path in sorted(folder.rglob("*")):
        inside = path.relative_to(folder)
        if path.suffix.lower() in {*PHOTO_SUFFIXES, ".npy"} and not is_stray(inside):
            files.setdefault(inside.with_suffix("").parts, []).append(path)
    found = {}
    for sample in dataset:
        parts = sample.mask.with_suffix("").parts
        matches = next(filter(None, (files.get(parts[i:]) for i in range(len(parts)))), [])
        if len(matches) != 1:
            raise InputError(
                f"{sample.origin}: {folder} has {len(matches)} maps named {parts[-1]}, not one."
            )
        found[sample] = matches[0]
        _read_map(matches[0], sample)
    users = Counter(path for path, _ in {(path, sample.mask) for sample, path in found.items()})
    if shared := [path for path, count in users.items() if count > 1]:
        raise InputError(f"{shared[0]} fits several masks; arrange the maps in the masks' folders.")
    return found


def _read_map(path: Path, sample: Sample) -> np.ndarray:
    try:
        values = np.load(path) if path.suffix.lower() == ".npy" else load_mask(path, soft=True)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{sample.origin}: cannot read {path}: {error}") from error
    return over_photo(values, photo_facts(sample.image).shape, f"{sample.origin}: {path}")


def over_photo(values: Any, shape: tuple[int, int], name: str) -> np.ndarray:
    """At the photo's size. A square map is taken to cover the squashed photo, as most nets' do."""
    heat = as_map(values, name)
    return resize_map(heat, shape) if len(set(heat.shape)) == 1 else match_shape(heat, shape, name)
