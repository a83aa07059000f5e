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
    """Write an annotation for each region. `results` may be lazy, and none of them is kept.

    File names are relative to `root` where they lie below it.
    """
    path, folder = Path(path).expanduser(), Path(root or ".").expanduser().absolute()
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; pass overwrite=True.")
    if masks not in ("parts", "objects"):
        raise InputError(f"masks is 'parts' or 'objects', not {masks!r}.")
    images, annotations, unreadable = [], list[dict[str, Any]](), []
    categories: dict[str, int] = {}
    for number, result in enumerate(results, start=1):
        name = _file_name(number - 1 if result.source is None else result.source, folder)
        if result.error:
            unreadable.append({"file_name": name, "error": result.error})
            continue
        height, width = result.photo.shape
        image = {"id": number, "file_name": name, "height": height, "width": width}
        images.append(image | {"instruction": redact(result.instruction), "status": result.status})
        for region in result.regions:
            step = result.step_of(region)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": categories.setdefault(region.object, len(categories) + 1),
                    "action": step.action,
                    "part": step.part,
                    **_outline(region, masks),
                }
            )
    content = {
        "info": {"format_version": FORMAT_VERSION, "masks": masks, "unreadable": unreadable},
        "images": images,
        "annotations": annotations,
        "categories": [{"id": number, "name": name} for name, number in categories.items()],
    }
    return write_atomic(path, json.dumps(content))


def _file_name(source: Path | int, folder: Path) -> str:
    if isinstance(source, int):
        return f"frame {source}"
    whole = source.expanduser().absolute()
    return redact(
        (whole.relative_to(folder) if whole.is_relative_to(folder) else source).as_posix()
    )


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
