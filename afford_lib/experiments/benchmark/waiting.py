"""What a user waits for, through the command, the API and the panels."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import afford_lib as al
from afford_lib import overlay
from afford_lib.experiments.benchmark.measuring import empty_cache, in_process
from afford_lib.reasoning import vocabulary
from afford_lib.storage.images import load_image, load_photo

_WISH = "I want to sit down"


def waits(data: str, count: int | None, changes: dict[str, Any]) -> pd.DataFrame:
    """Mean seconds. `data` is a dataset, of which `count` samples are evaluated."""
    seconds = in_process(_time_all, data, count or 20, changes)
    return pd.Series(seconds, name="seconds").rename_axis("case").to_frame()


def _mean_seconds(work: Callable[[Any], object], items: Iterable[Any] = (0,)) -> float:
    seconds = []
    for item in items:
        started = time.perf_counter()
        work(item)
        seconds.append(time.perf_counter() - started)
    return float(np.mean(seconds))


def _time_all(data: str, count: int, changes: dict[str, Any]) -> dict[str, float]:
    samples, model, found = (
        al.load_dataset(data)[:count],
        al.WorldAfford(al.Settings(**changes)),
        {},
    )
    photo, values = samples[0].image, [f"{n}={json.dumps(value)}" for n, value in changes.items()]
    command = [sys.executable, "-m", "afford_lib", "predict", str(photo), _WISH, *values]
    with empty_cache():
        for cache in ("an empty", "a warm"):
            found[f"afford predict, with {cache} cache"] = _mean_seconds(
                lambda _: subprocess.run(command, check=True, capture_output=True)
            )
    with empty_cache(), tempfile.TemporaryDirectory() as scratch:
        model.predict(np.fliplr(load_photo(photo).pixels), _WISH)
        evaluating = _mean_seconds(lambda _: al.evaluate(model, samples, progress=False))
        found["evaluate, a sample"] = evaluating / len(samples)
        for size in (1, 2):  # each gets frames that no cache has met
            frames = [np.roll(load_photo(photo).pixels, 10 * size + n, 1) for n in range(6)]
            stream = model.predict_many(frames, _WISH, batch_size=size, progress=False)
            found[f"predict_many, a frame in batches of {size}"] = _mean_seconds(list, [stream]) / 6
        load_image(photo).resize((6000, 4000)).save(large := Path(scratch, "large.jpg"))
        found["24 megapixels"] = _mean_seconds(lambda _: model.predict(large, _WISH).heatmap)
        twelve = [e for e in vocabulary.entries() if e.name.endswith(("chair", "table"))][:12]
        plan = al.Plan.parse("\n".join(f"{e.uses[0].action}: {e.name}" for e in twelve))
        found["a new photo and 12 objects"] = _mean_seconds(
            lambda _: model.predict(np.flipud(load_photo(photo).pixels), _WISH, plan=plan).heatmap
        )
        panel = al.explore(model, photo.parent)
        panel.photo.value, panel.instruction.value = photo.absolute(), _WISH
        found["the explorer's slider"] = _mean_seconds(
            lambda value: panel.threshold.set_trait("value", value), np.linspace(0.5, 0.05, 10)
        )
        for photos in (20, 2000):
            folder = Path(scratch, str(photos))
            found[f"an annotator's click, {photos} photos"] = _time_clicks(photo, folder, photos)
    return found


def _time_clicks(photo: Path, folder: Path, count: int) -> float:
    folder.mkdir()
    small = overlay.encode(overlay.shrink(load_photo(photo).pixels, 32))
    entry = {"instruction": "sit", "objects": [{"points": [[n, n] for n in range(20)]}]}
    photos = {f"{number}.jpg": [entry] for number in range(count)}
    for name in photos:
        (folder / name).write_bytes(small)
    load_image(photo).save(folder / "0.jpg")
    (folder / "annotations.json").write_text(json.dumps({"format_version": 1, "photos": photos}))
    panel = al.annotate(folder)
    return _mean_seconds(
        lambda x: panel.answer("add_points", "0.jpg", "0", item="0", points=[(x, 0.5)]),
        np.linspace(0.1, 0.9, 10).tolist(),
    )
