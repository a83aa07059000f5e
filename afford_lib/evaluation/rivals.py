"""Maps from other methods: a function, or a folder of files."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from afford_lib.datasets import Dataset, Sample
from afford_lib.datasets.samples import photo_facts
from afford_lib.errors import InputError
from afford_lib.evaluation.scoring import score_map
from afford_lib.files import is_stray
from afford_lib.images import PHOTO_SUFFIXES, load_image, load_mask, match_shape, resize_map


def answer_by_function(
    function: Callable[[Image.Image, str], np.ndarray], given: str, sample: Sample
) -> dict[str, Any]:
    text = str(sample.action) if given == "action" else sample.instruction
    heat = _fit(function(load_image(sample.image), text), sample, "The function's map")
    return _score(heat, sample)


def answer_by_file(maps: dict[Sample, Path], sample: Sample) -> dict[str, Any]:
    return _score(_read_map(maps[sample], sample), sample)


def _score(heat: np.ndarray, sample: Sample) -> dict[str, Any]:
    found = bool(heat.any())
    return {"found": found} | score_map(heat, sample.truth(), found)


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
    return _fit(values, sample, f"{sample.origin}: {path}")


def _fit(values: Any, sample: Sample, name: str) -> np.ndarray:
    """At the photo's size. A square map is taken to cover the squashed photo, as most nets' do."""
    heat = np.asarray(getattr(values, "heatmap", values))
    if (
        heat.ndim != 2
        or not heat.size
        or heat.dtype.kind not in "biuf"
        or not np.isfinite(heat).all()
    ):
        raise InputError(
            f"{name} must be a 2-D array of finite numbers; its shape is {heat.shape}."
        )
    shape = photo_facts(sample.image)[0]
    return resize_map(heat, shape) if len(set(heat.shape)) == 1 else match_shape(heat, shape, name)
