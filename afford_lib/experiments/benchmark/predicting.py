"""The speed and memory of `predict`, beside the paper as one would first write it."""

import tempfile
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.sam import Sam
from afford_lib.encoders.siglip import Siglip
from afford_lib.experiments.benchmark.measuring import (
    Row,
    empty_cache,
    in_process,
    measured,
    some_photos,
)
from afford_lib.grounding import eq3, proposals
from afford_lib.pipeline import WorldAfford
from afford_lib.settings import Settings
from afford_lib.storage.images import load_image, load_photo
from afford_lib.timing import stage

_FRAMES = 1000
_WISHES = (
    *("I am thirsty", "I want to sit down", "I need to cut something"),
    *("I want to wash something", "I am hungry", "I want to keep this cold"),
    *("It is too dark in here", "Where can I put my things away?", "I want to leave the room"),
)


def speed(data: str, count: int | None, changes: dict[str, Any]) -> pd.DataFrame:
    """Mean seconds by stage, ours beside the paper as one would first write it.

    The baseline takes over a minute whatever a photo shows, so it gets every third.
    """
    photos, settings = some_photos(data, count or 12), Settings(**changes)
    rows = in_process(_time_baseline, photos[::3], settings) + in_process(
        _time_ours, photos, settings
    )
    if Hardware.choose(settings.device, settings.precision).precision != "fp32":
        plain = in_process(_time_ours, photos, settings.replace(precision="fp32"))
        rows += [row | {"case": row["case"] + ", fp32"} for row in plain]
    cases = pd.DataFrame(rows).fillna(0).groupby("case", sort=False)
    table = cases.mean().assign(**{"peak GB": cases["peak GB"].max()})
    table.insert(1, "times faster", table.loc["baseline", "seconds"] / table["seconds"])
    return table


def memory(data: str, count: int | None, changes: dict[str, Any]) -> pd.DataFrame:
    """Peak memory on a 24-megapixel photo, then over 1,000 frames that repeat the photos.

    It uses and fills the usual cache.
    """
    rows = in_process(_watch_memory, some_photos(data, count or 100), Settings(**changes))
    return pd.DataFrame(rows).set_index("case")


def _time_baseline(photos: list[Path], settings: Settings) -> list[Row]:
    """Grounding alone, which flatters it: no reasoner and no localizer."""
    hardware = Hardware.choose(settings.device, "fp32")
    sam, clip, rows = Sam(settings.sam, hardware), Siglip(settings.clip, hardware), []
    encode = sam.network.image_encoder.forward
    sam.network.image_encoder.forward = stage("SAM encoder")(encode)
    with empty_cache():
        clip.encode_crops([np.zeros((8, 8, 3), np.uint8)])
        for path in photos:
            with measured("baseline") as row:
                photo = load_photo(path)
                with stage("SAM masks"):
                    masks = proposals.automatic(sam, photo)
                with stage("CLIP"):
                    eq3.embed_crops(clip, photo, masks)
            rows.append(row)
    return rows


def _time_ours(photos: list[Path], settings: Settings) -> list[Row]:
    model, rows = WorldAfford(settings), []
    # Each photo gets the two wishes that it serves best, since "not found" is the quick case.
    served = {}
    for path in photos:
        mirrored = np.fliplr(load_photo(path).pixels)  # so that no cache meets the photo itself
        best = {
            w: max((r.score for r in model.predict(mirrored, w).regions), default=0)
            for w in _WISHES
        }
        served[path] = sorted(best, key=lambda wish: -best[wish])[:2]
    with empty_cache():
        lower = model.with_settings(threshold=settings.cutoff * 0.7)
        for number, (path, wishes) in enumerate(served.items()):
            first, second = (wish + " now" + "!" * number for wish in wishes)  # unseen by any cache
            cases = (("new photo", model, first), ("new instruction", model, second))
            for case, answerer, wish in (*cases, ("new threshold", lower, second)):
                with measured(case) as row:
                    result = answerer.predict(path, wish)
                    row["found"] = float(result.heatmap.any() and result.foreground.any())
                rows.append(row)
    return rows


def _watch_memory(photos: list[Path], settings: Settings) -> list[Row]:
    model = WorldAfford(settings.replace(threshold=0))  # so that every stage runs
    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder) / "large.jpg"
        image = load_image(photos[0]).resize((6000, 4000))
        image.paste(
            tuple(np.random.default_rng().integers(256, size=3)), (0, 0, 60, 60)
        )  # never cached
        image.save(large)
        del image
        with measured("24 megapixels") as row:
            for wish in _WISHES:
                result = model.predict(large, wish)
                row["found"] = row.get("found", 0) + (
                    result.heatmap.any() and result.foreground.any()
                )
    del result
    rows = [row]
    results = model.predict_many(islice(cycle(photos), _FRAMES), _WISHES[1])
    for start in range(0, _FRAMES, 250):
        with measured(f"predict_many, frames {start + 1} to {start + 250}") as row:
            row["found"] = sum(result.heatmap.any() for result in islice(results, 250))
        rows.append(row)
    return [{name: row[name] for name in ("case", "peak GB", "found")} for row in rows]
