"""LLMaFF-style folders as a manifest. It has not been tried on the real archive."""

import json
import os
from collections import defaultdict
from pathlib import Path

from afford_lib.datasets.manifest import MANIFEST, Locator, folded, read_table, write_manifest
from afford_lib.datasets.points import Point, blur_points, map_png
from afford_lib.datasets.samples import photo_facts
from afford_lib.errors import InputError
from afford_lib.storage.files import StrPath, slug, write_atomic
from afford_lib.storage.images import list_photos
from afford_lib.storage.masks import load_mask


def convert_llmaff(
    photos: StrPath, instructions: StrPath, out: StrPath, maps: StrPath | None = None
) -> Path:
    """Write a manifest in `out`, and return its path.

    `instructions` is a CSV with `image` and `instruction`. A photo's truth is its file in `maps`
    or, without `maps`, the LabelMe JSON beside it.
    """
    photos, out = Path(photos).expanduser(), Path(out).expanduser()
    if (out / MANIFEST).exists():
        raise InputError(f"{out / MANIFEST} exists already; choose another folder.")
    locate = Locator()
    photo_index = _index(photos)
    map_index = _index(Path(maps).expanduser()) if maps else None
    rows: list[dict[str, str]] = []
    for origin, row in read_table(Path(instructions).expanduser(), ("image", "instruction")):
        try:
            photo = locate(photos, row["image"])
            if not photo.is_file():
                photo = _only(photo_index, Path(row["image"].replace("\\", "/")))
            shape, names = photo_facts(photo).shape, ""
            if map_index is None:
                points, labels = _read_labelme(locate(photo.parent, f"{photo.stem}.json"), shape)
                heat, names = blur_points(points, shape), ";".join(dict.fromkeys(labels))
            else:
                heat = load_mask(_only(map_index, Path(os.path.relpath(photo, photos))), shape)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from error
        mask = f"masks/{len(rows):05}-{slug(photo.stem)}.png"
        write_atomic(out / mask, map_png(heat, shape))
        image = Path(os.path.relpath(photo, out)).as_posix()
        rows.append(row | {"image": image, "mask": mask, "objects": row.get("objects") or names})
    return write_manifest(out / MANIFEST, rows)


def _index(folder: Path) -> dict[str, list[Path]]:
    by_stem = defaultdict(list)
    for path in list_photos(folder):
        by_stem[folded(path.stem)].append(path)
    return by_stem


def _only(index: dict[str, list[Path]], wanted: Path) -> Path:
    """The one file with this stem, going by its folders if there are several."""
    found = index.get(folded(wanted.stem)) or index.get(folded(wanted.name), [])
    if len(found) > 1 and (folders := wanted.parent.parts):
        found = [path for path in found if path.parent.parts[-len(folders) :] == folders]
    if len(found) != 1:
        raise InputError(f"{len(found)} files are named like {wanted}; there must be one.")
    return found[0]


def _read_labelme(path: Path, shape: tuple[int, int]) -> tuple[list[Point], list[str]]:
    """Each shape's first point, as the authors' script takes it, and its label."""
    try:
        content = json.loads(path.read_bytes())
        size = (content.get("imageHeight", shape[0]), content.get("imageWidth", shape[1]))
        points = [
            (float(x), float(y)) for x, y in (item["points"][0] for item in content["shapes"])
        ]
        labels = [str(item["label"]) for item in content["shapes"]]
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read LabelMe points from {path}: {error}") from error
    if size != shape:
        raise InputError(f"{path} was drawn on a {size[1]}×{size[0]} picture, not on this photo.")
    for x, y in points:
        if not (0 <= x <= shape[1] and 0 <= y <= shape[0]):
            raise InputError(f"{path} has the point ({x:g}, {y:g}), outside its photo.")
    return points, labels
