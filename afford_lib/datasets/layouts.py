"""Datasets, told apart by their layout."""

from pathlib import Path

from afford_lib.datasets import agd20k, instructpart
from afford_lib.datasets.manifest import MANIFEST, WORKBOOK, Locator, read_manifest
from afford_lib.datasets.samples import Dataset
from afford_lib.errors import InputError
from afford_lib.storage.files import StrPath, data_folder


def find_data(path: StrPath) -> Path:
    """`path` itself or, if there is none, the same below $AFFORD_DATA or data/."""
    if "://" in str(path):
        raise InputError(f"{path} is a URL; download the dataset, and pass its folder.")
    for candidate in (Path(path).expanduser(), data_folder() / path, Path("data") / path):
        if candidate.exists():
            return candidate
    raise InputError(f"There is no dataset at {path}, nor at {data_folder() / path}.")


def load_dataset(path: StrPath) -> Dataset:
    """Open a manifest (or its folder), an InstructPart split, or an AGD20K split or setting."""
    found = find_data(path)
    manifests = [p for name in (MANIFEST, WORKBOOK) if (p := Locator()(found, name)).is_file()]
    if len(manifests) > 1:
        raise InputError(f"{found} has both {MANIFEST} and {WORKBOOK}; name the one to read.")
    if found.is_file():
        samples = read_manifest(found)
    elif manifests:
        samples = read_manifest(manifests[0])
    elif split := instructpart.find_split(found):
        samples = instructpart.read_instructpart(split)
    elif (found / "GT").is_dir():
        samples = agd20k.read_split(found)
    elif setting := agd20k.find_setting(found):
        found = setting / "testset"
        if not found.is_dir():
            others = ", ".join(sorted(p.name for p in setting.iterdir() if p.is_dir()))
            raise InputError(f"{setting} has no testset/, only {others}. Name the split to open.")
        samples = agd20k.read_split(found)
    else:
        raise InputError(
            f"{found} holds no {MANIFEST}, no InstructPart images/ and masks/, and no AGD20K "
            "testset/. If it has several splits, name one."
        )
    if not samples:
        raise InputError(f"{found} has no samples.")
    return Dataset("/".join(found.resolve().parts[-2:]), samples)
