"""Many predictions as one COCO JSON file."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pycocotools import mask as run_lengths

from afford_lib.errors import InputError
from afford_lib.prediction import Prediction
from afford_lib.records import Region
from afford_lib.storage.files import StrPath, write_atomic
from afford_lib.storage.privacy import redact

FORMAT_VERSION = 1


def export_coco(
    results: Iterable[Prediction],
    path: StrPath,
    *,
    masks: Literal["parts", "objects"] = "parts",
    root: StrPath | None = None,
    overwrite: bool = False,
) -> Path:
    """Write an annotation for each part, or each object. `results` may be lazy; none is kept.

    File names are relative to `root` where they lie below it.
    """
    path, folder = Path(path).expanduser(), Path(root or ".").expanduser().absolute()
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; pass overwrite=True.")
    if masks not in ("parts", "objects"):
        raise InputError(f"masks is 'parts' or 'objects', not {masks!r}.")
    info: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "masks": masks,
        "complete": False,
        "unreadable": [],
    }
    content: dict[str, Any] = {"info": info, "images": [], "annotations": []}
    categories: dict[str, int] = {}
    try:
        for number, result in enumerate(results):
            name = _file_name(number if result.source is None else result.source, folder)
            if result.error:
                info["unreadable"].append({"file_name": name, "error": result.error})
            else:
                _add(content, categories, result, name, masks)
        info["complete"] = True
    finally:  # an interruption keeps what is done
        if info["complete"] or content["images"]:
            content["categories"] = [{"id": n, "name": name} for name, n in categories.items()]
            write_atomic(path, json.dumps(content))
    return path


def _add(
    content: dict[str, Any], categories: dict[str, int], result: Prediction, name: str, masks: str
) -> None:
    images, annotations = content["images"], content["annotations"]
    height, width = result.photo.shape
    image = {"id": len(images) + 1, "file_name": name, "height": height, "width": width}
    images.append(image | {"instruction": redact(result.instruction), "status": result.status})
    whole = ((region, result.step_of(region)) for region in result.regions)
    for region, step in result.by_step() if masks == "parts" else whole:
        ids = {"id": len(annotations) + 1, "image_id": image["id"]}
        ids["category_id"] = categories.setdefault(region.object, len(categories) + 1)
        labels = {"action": step.action, "part": step.part}
        annotations.append(ids | labels | _outline(region, masks))


def _file_name(source: Path | int, folder: Path) -> str:
    if isinstance(source, int):
        return f"frame {source}"
    whole = source.expanduser().absolute()
    for base, start in ((folder, ""), (Path.home(), "~")):
        if whole.is_relative_to(base):
            return (start / whole.relative_to(base)).as_posix()
    return whole.as_posix()


def _outline(region: Region, masks: str) -> dict[str, Any]:
    mask = region.part_mask if masks == "parts" else region.mask
    encoded = run_lengths.encode(np.asfortranarray(mask, np.uint8))
    return {
        "segmentation": encoded | {"counts": encoded["counts"].decode()},
        "bbox": run_lengths.toBbox(encoded).tolist(),
        "area": int(run_lengths.area(encoded)),
        "iscrowd": 0,
        "score": region.score,
        "point": region.point,
    }
