"""InstructPart (Wan et al., 2025): data_*.json beside images/ and masks/."""

import json
from pathlib import Path

from afford_lib.datasets.samples import Sample
from afford_lib.errors import InputError


def index_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("data_*.json"))


def read_instructpart(folder: Path) -> list[Sample]:
    samples = []
    for index in index_files(folder):
        try:
            for number, entry in enumerate(json.loads(index.read_bytes()), start=1):
                stem, origin = Path(entry["image_path"]).stem, f"{index}, entry {number}"
                samples += [_sample(folder, stem, part, origin) for part in entry["part_list"]]
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{index} is not an InstructPart index: {error!r}") from error
    return samples


def _sample(folder: Path, stem: str, part: dict, origin: str) -> Sample:
    name = f"{stem}-" + f"{part['object']}-{part['part']}".replace(" ", "_")
    written = part["instruction"]
    wordings = (written,) if isinstance(written, str) else tuple(written)
    return Sample(
        image=folder / "images" / f"{name}.jpg",
        instruction=wordings[0],
        mask=folder / "masks" / f"{name}.png",
        action=part.get("action") or None,
        objects=(part["object"],),
        part=part["part"],
        wordings=wordings,
        origin=origin,
    )
