"""The everyday objects that the local reasoner ranks and that selection tells apart."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_OBJECTS = Path(__file__).with_name("vocabulary.txt").read_text(encoding="utf-8")
_SITUATIONS = Path(__file__).with_name("situations.txt").read_text(encoding="utf-8")
# People use these names for one another.
_LOOK_ALIKE = (
    ("cup", "mug"),
    ("chair", "armchair"),
    ("sofa", "armchair"),
    ("television", "monitor"),
    ("phone", "telephone"),
    ("oven", "stove"),
    ("pot", "frying pan"),
    ("kettle", "teapot"),
    ("table", "desk"),
    ("cabinet", "drawer", "dresser", "wardrobe"),
)


@dataclass(frozen=True)
class Use:
    action: str
    part: str | None


@dataclass(frozen=True)
class Entry:
    names: tuple[str, ...]
    uses: tuple[Use, ...]  # the usual one first
    purposes: tuple[str, ...]
    situations: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def verbs(self) -> set[str]:
        """What can be done with it."""
        phrases = (*(use.action for use in self.uses), *self.purposes)
        return {verb for phrase in phrases for verb in leading_verbs(phrase)}


def leading_verbs(phrase: str) -> list[str]:
    """The verbs of "slice, chop or peel food"."""
    opening = re.match(r"\w+(?:(?:, | or | and )\w+)*", phrase)
    return re.split(", | or | and ", opening[0]) if opening else []


@cache
def entries() -> tuple[Entry, ...]:
    situations: dict[str, list[str]] = {}
    for phrases, names in _rows(_SITUATIONS):
        for name in names.split(", "):
            situations.setdefault(name, []).extend(phrases.split("; "))
    return tuple(
        Entry(
            names=tuple(names.split(", ")),
            uses=tuple(_use(use) for use in uses.split(", ")),
            purposes=tuple(purposes.split("; ")),
            situations=tuple(situations.get(names.split(", ")[0], ())),
        )
        for names, uses, purposes in _rows(_OBJECTS)
    )


@cache
def _by_name() -> dict[str, Entry]:
    other_names = {name: entry for entry in entries() for name in entry.names}
    return other_names | {entry.name: entry for entry in entries()}


def find(name: str) -> Entry | None:
    """The entry with this name, in the singular or the plural."""
    return next((_by_name()[form] for form in noun_forms(name) if form in _by_name()), None)


def find_head(phrase: str) -> Entry | None:
    """The entry for the longest ending of `phrase`: a salad fork is a fork."""
    words = phrase.lower().replace("_", " ").split()
    return next(filter(None, (find(" ".join(words[i:])) for i in range(len(words)))), None)


def kinds(name: str) -> list[str]:
    """The entries that count as `name` in a photo: an office chair is a chair, a mug a cup."""
    entry = find_head(name)
    if entry is None:
        return []
    alike = {other for group in _LOOK_ALIKE if entry.name in group for other in group}
    return [e.name for e in entries() if e.name in alike or f" {e.name}".endswith(f" {entry.name}")]


def is_part(name: str, entry: Entry | None = None) -> bool:
    """Whether `entry`, or else any object, has a part of this name."""
    parts = {use.part for owner in ([entry] if entry else entries()) for use in owner.uses}
    return any(form in parts for form in (*noun_forms(name), name + "s"))


def noun_forms(noun: str) -> list[str]:
    """`noun` and what its singular may be."""
    endings = (("s", ""), ("es", ""), ("ies", "y"), ("ves", "fe"), ("ves", "f"))
    return [noun, *(noun[: -len(old)] + new for old, new in endings if noun.endswith(old))]


def _rows(text: str) -> list[list[str]]:
    return [line.split(" | ") for line in text.splitlines() if not line.startswith("#")]


def _use(written: str) -> Use:
    action, _, part = written.partition(":")
    return Use(action, part or None)
