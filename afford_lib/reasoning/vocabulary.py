"""The everyday objects and multi-step tasks that the default reasoner chooses among."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_OBJECTS = Path(__file__).with_name("vocabulary.txt").read_text(encoding="utf-8")
_TASKS = Path(__file__).with_name("tasks.txt").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Use:
    action: str
    part: str | None

    def __str__(self) -> str:
        return f"{self.action} the {self.part}" if self.part else self.action


@dataclass(frozen=True)
class Entry:
    names: tuple[str, ...]
    uses: tuple[Use, ...]  # the usual one first
    purposes: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.names[0]


@dataclass(frozen=True)
class Task:
    name: str
    needs: tuple[tuple[str, ...], ...]
    wordings: tuple[str, ...]  # with their words' roles marked


@cache
def entries() -> tuple[Entry, ...]:
    return tuple(
        Entry(
            tuple(names.split(", ")),
            tuple(map(_use, uses.split(", "))),
            tuple(purposes.split("; ")),
        )
        for names, uses, purposes in rows(_OBJECTS)
    )


@cache
def tasks() -> tuple[Task, ...]:
    return tuple(
        Task(
            name,
            tuple(tuple(n.split("/")) for n in needs.split("; ")),
            tuple(wordings.split(" ;; ")),
        )
        for name, needs, wordings in rows(_TASKS)
    )


@cache
def _by_name() -> dict[str, Entry]:
    return {name: entry for entry in entries() for name in entry.names}


def find(name: str) -> Entry | None:
    """The entry with this name, in the singular or the plural."""
    forms = (*noun_forms(name), name + "s", name + "es")
    return next((_by_name()[form] for form in forms if form in _by_name()), None)


def find_head(phrase: str) -> Entry | None:
    """The entry for the longest ending of `phrase`: a salad fork is a fork."""
    words = phrase.lower().replace("_", " ").split()
    return next(filter(None, (find(" ".join(words[i:])) for i in range(len(words)))), None)


def named_in(text: str) -> set[str]:
    words = re.findall(r"[\w-]+", text.lower())
    phrases = (" ".join(words[i : i + n]) for n in (1, 2, 3) for i in range(len(words)))
    return {entry.name for entry in filter(None, map(find, phrases))}


def kinds(name: str) -> list[str]:
    """The entries that count as `name`: an office chair is a chair."""
    endings = (f" {name}", f" {entry.name}") if (entry := find_head(name)) else f" {name}"
    return [e.name for e in entries() if f" {e.name}".endswith(endings)]


def noun_forms(noun: str) -> list[str]:
    """`noun` and what its singular may be."""
    endings = (("s", ""), ("es", ""), ("ies", "y"), ("ves", "fe"), ("ves", "f"))
    return [noun, *(noun[: -len(old)] + new for old, new in endings if noun.endswith(old))]


def rows(text: str) -> list[list[str]]:
    lines = (line for line in text.splitlines() if line.strip() and not line.startswith("#"))
    return [[cell.strip() for cell in line.split(" | ")] for line in lines]


def _use(written: str) -> Use:
    action, _, part = written.partition(":")
    return Use(action, part or None)
