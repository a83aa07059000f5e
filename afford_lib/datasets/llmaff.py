"""LLMaFF-style folders as a manifest. It has not been tried on the real archive."""

import json
import os
from collections import defaultdict
from pathlib import Path

from afford_lib.datasets.manifest import MANIFEST, locate, read_table, write_manifest
from afford_lib.datasets.points import Point, map_png, objects_map
from afford_lib.datasets.samples import photo_facts
from afford_lib.errors import InputError
from afford_lib.storage.files import StrPath, slug, write_atomic
from afford_lib.storage.images import list_photos, load_mask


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
    photo_index = _index(photos)
    map_index = _index(Path(maps).expanduser()) if maps else None
    rows: list[dict[str, str]] = []
    for origin, row in read_table(Path(instructions).expanduser(), ("image", "instruction")):
        try:
            photo = locate(photos, row["image"])
            if not photo.is_file():
                photo = _only(photo_index, Path(row["image"].replace("\\", "/")))
            shape, names = photo_facts(photo)[0], ""
            if map_index is None:
                groups = _read_labelme(photo.with_suffix(".json"), shape)
                heat, names = (
                    objects_map(groups.values(), shape),
                    ";".join({n: 0 for n, _ in groups}),
                )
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
        by_stem[path.stem.lower()].append(path)
    return by_stem


def _only(index: dict[str, list[Path]], wanted: Path) -> Path:
    """The one file with this stem, going by its folders if there are several."""
    found = index.get(wanted.stem.lower()) or index.get(wanted.name.lower(), [])
    if len(found) > 1 and (folders := wanted.parent.parts):
        found = [path for path in found if path.parent.parts[-len(folders) :] == folders]
    if len(found) != 1:
        raise InputError(f"{len(found)} files are named like {wanted}; there must be one.")
    return found[0]


def _read_labelme(path: Path, shape: tuple[int, int]) -> dict[tuple[str, object], list[Point]]:
    groups: dict[tuple[str, object], list[Point]] = defaultdict(list)
    try:
        content = json.loads(path.read_bytes())
        size = (content.get("imageHeight", shape[0]), content.get("imageWidth", shape[1]))
        for item in content["shapes"]:
            if item.get("shape_type", "point") not in ("point", "points"):
                raise ValueError(f"it has a {item['shape_type']}")
            points = [(float(x), float(y)) for x, y in item["points"]]
            groups[str(item["label"]), item.get("group_id")] += points
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read LabelMe points from {path}: {error}") from error
    if size != shape:
        raise InputError(f"{path} was drawn on a {size[1]}×{size[0]} picture, not on this photo.")
    return groups
