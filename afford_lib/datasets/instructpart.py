"""InstructPart (Wan et al., 2025): images/ and masks/, with or without data_*.json."""

import json
from pathlib import Path

from afford_lib.datasets.samples import Sample
from afford_lib.errors import InputError, tell
from afford_lib.storage.files import is_stray
from afford_lib.storage.images import list_photos


def find_split(folder: Path) -> Path | None:
    """`folder`, or the one that it merely encloses, if that is laid out as InstructPart."""
    has_pairs = (folder / "masks").is_dir() and any(folder.glob("images/*-*-*.jpg"))
    if _index_files(folder) or has_pairs:
        return folder
    inside = [path for path in folder.glob("*/") if not is_stray(Path(path.name))]
    return find_split(inside[0]) if len(inside) == 1 else None


def missing_from(split: Path) -> str:
    """What a downloaded split lacks, in words; empty if it is whole."""
    if _index_files(split):
        samples = read_instructpart(split)
        gone = sum(not (s.image.is_file() and s.mask.is_file()) for s in samples)
        return f"{gone} of its {len(samples)} samples lack a photo or a mask." if gone else ""
    photos, masks = ({p.stem for p in list_photos(split / name)} for name in ("images", "masks"))
    alone = f" {len(photos ^ masks)} files without a partner are left out." * (photos != masks)
    return (
        "It has no data_*.json, so no instructions or actions: each sample asks for "
        f"'<part> of the <object>', from its file's name.{alone}"
    )


def _index_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("data_*.json"))


def _from_names(folder: Path) -> list[Sample]:
    tell(f"{folder.name}: {missing_from(folder)}")
    samples = []
    for photo in list_photos(folder / "images"):
        words = photo.stem.replace("_", " ").rsplit("-", 2)
        if len(words) < 3:
            raise InputError(f"{photo} is not named <stem>-<object>-<part>.")
        if (mask := folder / "masks" / f"{photo.stem}.png").is_file():
            _, name, part = words
            text = f"{part} of the {name}"
            samples.append(
                Sample(photo, text, mask, None, (name,), part, (text,), origin=photo.name)
            )
    return samples


def read_instructpart(folder: Path) -> list[Sample]:
    if not _index_files(folder):
        return _from_names(folder)
    samples = []
    for index in _index_files(folder):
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
