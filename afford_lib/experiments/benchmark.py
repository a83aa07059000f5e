"""Speed and memory, each side measured in a fresh process."""

import multiprocessing
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from afford_lib import overlay
from afford_lib.datasets import agd20k
from afford_lib.datasets.layouts import find_data, load_dataset
from afford_lib.encoders.clip import Clip
from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.sam import Sam
from afford_lib.errors import InputError
from afford_lib.grounding import eq3, proposals
from afford_lib.pipeline import WorldAfford
from afford_lib.settings import AGD20K_ACTIONS, Settings
from afford_lib.storage.files import file_digest
from afford_lib.storage.images import list_photos, load_image, load_photo
from afford_lib.timing import stage, stopwatch

_WISHES = (
    *("I am thirsty", "I want to sit down", "I need to cut something"),
    *("I want to wash something", "I am hungry", "I want to keep this cold"),
)
Row = dict[str, Any]


def speed(data: str, count: int | None, changes: dict[str, Any]) -> pd.DataFrame:
    """Mean seconds by stage, ours beside the paper as one would first write it."""
    photos, settings = _photos(data, count or 3), Settings(**changes)
    rows = _in_process(_time_baseline, photos, settings) + _in_process(_time_ours, photos, settings)
    if Hardware.choose(settings.device, settings.precision).precision != "fp32":
        plain = _in_process(_time_ours, photos, settings.replace(precision="fp32"))
        rows += [row | {"case": "new photo, fp32"} for row in plain if row["case"] == "new photo"]
    cases = pd.DataFrame(rows).fillna(0).groupby("case", sort=False)
    table = cases.mean().assign(**{"peak GB": cases["peak GB"].max()})
    table.insert(1, "times faster", table.loc["baseline", "seconds"] / table["seconds"])
    return table


def memory(data: str, count: int | None, changes: dict[str, Any]) -> pd.DataFrame:
    """Peak memory on a 24-megapixel photo, then over many. It uses and fills the usual cache."""
    rows = _in_process(_watch_memory, _photos(data, count or 100), Settings(**changes))
    return pd.DataFrame(rows).set_index("case")


def epoch(data: str, count: int | None, changes: dict[str, Any]) -> pd.DataFrame:
    """One epoch of the paper's localizer, on live fp32 features and on cached ones."""
    rows = [_in_process(_time_epoch, data, count, changes, kind) for kind in ("live", "cached")]
    table = pd.DataFrame(rows).set_index("case")
    return table.assign(**{"times faster": table.loc["live", "seconds"] / table["seconds"]})


def scale(data: str, count: int | None, changes: dict[str, Any]) -> pd.DataFrame:
    """Indexing time and training memory on AGD20K-shaped trees of one repeated, tiny photo."""
    sizes = (1000, count or 30_000)
    rows = [_in_process(_index_and_train, _photos(data, 1)[0], size, changes) for size in sizes]
    return pd.DataFrame(rows).set_index("case")


def _photos(data: str, count: int) -> list[Path]:
    distinct = list({file_digest(path): path for path in list_photos(find_data(data))}.values())
    if len(distinct) < count:
        raise InputError(f"{data} has {len(distinct)} different photos, not {count}.")
    return distinct[:count]


def _in_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


@contextmanager
def _measured(case: str) -> Iterator[Row]:
    row: Row = {"case": case, "seconds": 0.0, "peak GB": 0.0}
    done, process = threading.Event(), psutil.Process()

    def watch() -> None:
        while not done.is_set():
            row["peak GB"] = max(row["peak GB"], process.memory_info().rss / 1e9)
            done.wait(0.01)

    threading.Thread(target=watch, daemon=True).start()
    try:
        with stopwatch() as stages:
            yield row
    finally:
        done.set()
    row |= {"seconds": sum(stages.values()), **stages}


@contextmanager
def _empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AFFORD_CACHE"] = folder  # this process ends with the measurement
        yield


def _time_baseline(photos: list[Path], settings: Settings) -> list[Row]:
    """Grounding alone, which flatters it: no reasoner and no localizer."""
    hardware = Hardware.choose(settings.device, "fp32")
    sam, clip, rows = Sam(settings.sam, hardware), Clip(settings.clip, hardware), []
    encode = sam.network.image_encoder.forward
    sam.network.image_encoder.forward = stage("SAM encoder")(encode)
    with _empty_cache():
        clip.crops([np.zeros((8, 8, 3), np.uint8)])
        for path in photos:
            with _measured("baseline") as row:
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
    with _empty_cache():
        model.predict(np.flipud(load_photo(photos[0]).pixels), "hold the unheard-of gadget")
        lower = model.with_settings(threshold=settings.cutoff * 0.7)
        for number, (path, wishes) in enumerate(served.items()):
            first, second = (wish + " now" + "!" * number for wish in wishes)  # unseen by any cache
            cases = (("new photo", model, first), ("new instruction", model, second))
            for case, answerer, wish in (*cases, ("new threshold", lower, second)):
                with _measured(case) as row:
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
        with _measured("24 megapixels") as row:
            for wish in _WISHES:
                result = model.predict(large, wish)
                row["found"] = row.get("found", 0) + (
                    result.heatmap.any() and result.foreground.any()
                )
    del result
    rows = [row]
    for start in range(0, len(photos), 20):
        with _measured(f"photos {start + 1} to {min(start + 20, len(photos))}") as row:
            for index, path in enumerate(photos[start : start + 20]):
                heatmap = model.predict(path, _WISHES[index % len(_WISHES)]).heatmap
                row["found"] = row.get("found", 0) + heatmap.any()
        rows.append(row)
    return [{name: row[name] for name in ("case", "peak GB", "found")} for row in rows]


def _time_epoch(data: str, count: int | None, changes: dict[str, Any], features: str) -> Row:
    from afford_lib.training import fitting, recipes, weak

    setting = agd20k.find_setting(find_data(data))
    if setting is None:
        raise InputError(f"{data} has no trainset/.")
    fixed = {"features": features, "epochs": 2, "samples_per_epoch": count, "precision": "fp32"}
    recipe = recipes.make_recipe("worldafford", **changes | fixed)
    with tempfile.TemporaryDirectory() as folder, _measured(features) as row:
        fitting.fit(weak.build(agd20k.read_trainset(setting), recipe), recipe, Path(folder))
        seconds = pd.read_csv(Path(folder) / "curves.csv")["seconds"].iloc[-1]  # the first warms up
    return {"case": features, "seconds": seconds, "peak GB": row["peak GB"]}


def _index_and_train(photo: Path, files: int, changes: dict[str, Any]) -> Row:
    from afford_lib.training import fitting, recipes, weak

    content = overlay.encode(overlay.shrink(load_photo(photo).pixels, 32))
    shares = {
        "trainset/exocentric": 0.68,
        "trainset/egocentric": 0.2,
        "testset/egocentric": 0.06,
        "testset/GT": 0.06,
    }
    fixed = {"features": "cached", "epochs": 1, "samples_per_epoch": 32}
    with tempfile.TemporaryDirectory() as scratch, _empty_cache():
        root = Path(scratch)
        for view, share in shares.items():
            for number in range(round(files * share)):
                folder = root / view / AGD20K_ACTIONS[number % len(AGD20K_ACTIONS)] / "thing"
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{number}.jpg").write_bytes(content)
        with _measured("") as indexing:
            photos, _ = agd20k.read_trainset(root), load_dataset(root)
        with _measured("") as training:
            recipe = recipes.make_recipe("worldafford", **changes | fixed)
            fitting.fit(weak.build(photos, recipe), recipe, root)
    return {
        "case": f"{files} files",
        "seconds to index": indexing["seconds"],
        "training peak GB": training["peak GB"],
    }
