"""Samples and datasets, whatever layout they came from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self, overload

import numpy as np

from afford_lib.errors import InputError
from afford_lib.records import check_instruction
from afford_lib.storage import cache, copies
from afford_lib.storage.files import digest, file_digest
from afford_lib.storage.images import load_photo
from afford_lib.storage.masks import load_mask


@dataclass(frozen=True)
class Sample:
    """A photo, an instruction and the true map. `image` and `mask` are paths."""

    image: Path
    instruction: str
    mask: Path
    action: str | None = None
    objects: tuple[str, ...] = ()
    part: str | None = None
    wordings: tuple[str, ...] = ()  # every wording that the dataset has, if several
    by_action: bool = False  # its dataset's protocol gives a model the action label alone
    origin: str = ""  # file and row, for messages

    def truth(self) -> np.ndarray:
        """float32 from 0 to 1, at the upright photo's size."""
        return load_mask(self.mask, photo_facts(self.image).shape)


class PhotoFacts(NamedTuple):
    shape: tuple[int, int]  # upright
    looks: str  # its perceptual hash
    thumbnail: np.ndarray


def photo_facts(path: Path) -> PhotoFacts:
    """What is needed of a photo again and again, decoding it only once."""

    def read() -> cache.Arrays:
        photo = load_photo(path)
        looks, thumbnail = copies.perceptual_hash(photo.pixels), copies.thumbnail(photo.pixels)
        return {"shape": np.array(photo.shape), "looks": np.array(looks), "thumbnail": thumbnail}

    facts = cache.cached("photo facts", file_digest(path), read) if path.is_file() else read()
    height, width = facts["shape"].tolist()
    return PhotoFacts((height, width), str(facts["looks"]), facts["thumbnail"])


def photo_hashes(paths: Iterable[Path]) -> tuple[str, ...]:
    """For a checkpoint, to know its training photos again."""
    distinct = list({file_digest(path): path for path in paths}.values())
    hashes = [photo_facts(path).looks for path in distinct]
    return copies.signatures(hashes, lambda index: photo_facts(distinct[index]).thumbnail)


class Dataset(Sequence[Sample]):
    def __init__(self, name: str, samples: Iterable[Sample]) -> None:
        self.name, self.samples = name, tuple(samples)

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Sample | Self:
        if isinstance(index, slice):
            return type(self)(self.name, self.samples[index])
        return self.samples[index]

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, {len(self)} samples)"

    def check(self) -> None:
        """Open every file, and report all that are unusable at once."""
        faults = []
        for sample in self:
            try:
                check_instruction(sample.instruction)
                sample.truth()
            except InputError as error:
                faults.append(f"{sample.origin}: {error}")
        if faults:
            raise InputError(f"{len(faults)} samples are unusable:\n" + "\n".join(faults[:20]))

    @cached_property
    def photo_ids(self) -> list[str]:
        """One id a sample, shared by copies of a photo: datasets repeat them under other names."""
        paths = list(dict.fromkeys(sample.image for sample in self))
        facts = [photo_facts(path) for path in paths]
        firsts = copies.first_copies(
            [f.looks for f in facts], np.array([f.thumbnail for f in facts])
        )
        ids = {path: digest(facts[i].thumbnail)[:16] for path, i in zip(paths, firsts, strict=True)}
        return [ids[sample.image] for sample in self]

    def among(self, known: Sequence[str]) -> list[bool]:
        """Whether each sample's photo, or a copy of it, is among a checkpoint's `photo_hashes`."""
        facts = [photo_facts(sample.image) for sample in self]
        return copies.are_known([f.looks for f in facts], lambda i: facts[i].thumbnail, known)

    @property
    def fingerprint(self) -> str:
        """A hash of the contents, which moving the folder does not change."""
        return digest([sample_key(sample) for sample in self])[:16]

    def split(self, share: float = 0.2, seed: int = 0) -> tuple[Self, Self]:
        """(rest, held out), with about `share` of the photos held out and none on both sides."""
        photos = sorted(set(self.photo_ids))
        if len(photos) < 2 or not 0 < share < 1:
            raise InputError("A split needs two different photos, and a share between 0 and 1.")
        count = min(max(round(share * len(photos)), 1), len(photos) - 1)
        held = set(np.random.default_rng(seed).permutation(photos)[:count])
        is_held = [photo in held for photo in self.photo_ids]
        return self.where([not flag for flag in is_held]), self.where(is_held)

    def where(self, keep: Iterable[bool]) -> Self:
        return type(self)(self.name, (s for s, kept in zip(self, keep, strict=True) if kept))

    def reworded(self, index: int) -> Self:
        """The same samples with their `index`-th wording as the instruction."""
        if any(index >= len(sample.wordings) for sample in self):
            raise InputError(f"{self.name} has samples with no wording number {index}.")
        return type(self)(self.name, (replace(s, instruction=s.wordings[index]) for s in self))


def sample_key(sample: Sample) -> str:
    labels = (sample.instruction, sample.action, sample.objects, sample.part)
    return digest(file_digest(sample.image), file_digest(sample.mask), labels)[:16]
