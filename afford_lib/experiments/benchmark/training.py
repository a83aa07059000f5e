"""The speed and memory of training the paper's localizer."""

import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from afford_lib import overlay
from afford_lib.datasets import agd20k
from afford_lib.datasets.layouts import find_data, load_dataset
from afford_lib.errors import InputError
from afford_lib.experiments.benchmark.measuring import (
    Row,
    empty_cache,
    in_process,
    measured,
    some_photos,
)
from afford_lib.settings import AGD20K_ACTIONS
from afford_lib.storage.images import load_photo


def epoch(data: str, count: int | None, changes: dict[str, Any]) -> pd.DataFrame:
    """One epoch of the paper's localizer, live in fp32, and cached in the CPU's quickest form."""
    rows = [in_process(_time_epoch, data, count, changes, kind) for kind in ("live", "cached")]
    table = pd.DataFrame(rows).set_index("case")
    return table.assign(**{"times faster": table.loc["live", "seconds"] / table["seconds"]})


def scale(data: str, count: int | None, changes: dict[str, Any]) -> pd.DataFrame:
    """Indexing time and training memory on AGD20K-shaped trees of one repeated, tiny photo."""
    sizes = (1000, count or 30_000)
    rows = [in_process(_index_and_train, some_photos(data, 1)[0], size, changes) for size in sizes]
    return pd.DataFrame(rows).set_index("case")


def _time_epoch(data: str, count: int | None, changes: dict[str, Any], features: str) -> Row:
    from afford_lib.training import fitting, recipes, weak

    setting = agd20k.find_setting(find_data(data))
    if setting is None:
        raise InputError(f"{data} has no trainset/.")
    fixed = {"features": features, "epochs": 2, "samples_per_epoch": count}
    fixed |= {"precision": "fp32"} if features == "live" else {}
    recipe = recipes.make_recipe("worldafford", **{"precision": "auto"} | changes | fixed)
    with tempfile.TemporaryDirectory() as folder, measured(features) as row:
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
    with tempfile.TemporaryDirectory() as scratch, empty_cache():
        root = Path(scratch)
        for view, share in shares.items():
            for number in range(round(files * share)):
                folder = root / view / AGD20K_ACTIONS[number % len(AGD20K_ACTIONS)] / "thing"
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{number}.jpg").write_bytes(content)
        with measured("") as indexing:
            photos, _ = agd20k.read_trainset(root), load_dataset(root)
        with measured("") as training:
            recipe = recipes.make_recipe("worldafford", **changes | fixed)
            fitting.fit(weak.build(photos, recipe), recipe, root)
    return {
        "case": f"{files} files",
        "seconds to index": indexing["seconds"],
        "training peak GB": training["peak GB"],
    }
