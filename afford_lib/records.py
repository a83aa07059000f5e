"""What the stages hand to each other: a plan, and the regions that show its objects."""

import dataclasses
from collections.abc import Iterable
from dataclasses import field
from typing import Annotated, Any, Self

import numpy as np
from pydantic import ConfigDict, Field, StringConstraints
from pydantic.dataclasses import dataclass

from afford_lib.errors import InputError
from afford_lib.images import Box, resize_mask

MAX_INSTRUCTION = 1000  # characters
MAX_OBJECTS = 50

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
_STRICT = ConfigDict(extra="forbid")


def check_instruction(instruction: object) -> str:
    """The instruction with its white space tidied."""
    if not isinstance(instruction, str):
        raise InputError(f"The instruction must be text, not {type(instruction).__name__}.")
    if len(instruction) > MAX_INSTRUCTION:
        raise InputError(
            f"The instruction has {len(instruction):,} characters; the limit is {MAX_INSTRUCTION}."
        )
    if not any(character.isalnum() for character in instruction):
        raise InputError("The instruction is blank. Say what you want, as in 'I am thirsty'.")
    return " ".join(instruction.split())


@dataclass(frozen=True, config=_STRICT)
class SubAction:
    """One step, such as SubAction("cut with", "knife", "blade")."""

    action: Name
    object: Name
    part: Name | None = None
    wording: str | None = None  # the user's own words, when they speak of this very object

    def __str__(self) -> str:
        return f"{self.action} {self.object}" + (f" ({self.part})" if self.part else "")


@dataclass(frozen=True, config=_STRICT)
class Plan:
    """Which objects to use, and how.

    Every group of `needs` is needed, and any object of a group meets it, best first:
    [["knife", "scissors"], ["apple"]]. By default all objects are alternatives.
    `targets` are only acted upon, so they are shown with a tool but serve nothing alone.
    `usefulness` weighs objects from 0 to 1; one left out has 1.
    """

    sub_actions: tuple[SubAction, ...]
    needs: tuple[tuple[Name, ...], ...] = ()
    targets: tuple[Name, ...] = ()
    usefulness: dict[str, Annotated[float, Field(ge=0, le=1)]] = field(
        default_factory=dict, hash=False
    )
    trace: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        acted_on = tuple(dict.fromkeys(step.object for step in self.sub_actions))
        if not self.needs and acted_on:
            object.__setattr__(self, "needs", (acted_on,))
        if not all(self.needs):
            raise InputError("A need must name at least one object.")
        if strays := {*acted_on, *self.targets, *self.usefulness} - set(self.objects):
            raise InputError(f"The plan's needs leave out {sorted(strays)}.")
        if max(len(self.objects), len(self.sub_actions) // 4) > MAX_OBJECTS:
            raise InputError(f"A plan holds at most {MAX_OBJECTS} objects, with 4 steps each.")

    @property
    def objects(self) -> list[str]:
        """Best first: each need's first choice, then each need's second, and so on."""
        ranks = range(max(map(len, self.needs), default=0))
        ranked = (need[rank] for rank in ranks for need in self.needs if rank < len(need))
        return list(dict.fromkeys(ranked))

    def weight(self, name: str) -> float:
        return self.usefulness.get(name, 1.0)

    def to_dict(self) -> dict[str, Any]:
        """JSON-ready, and `Plan(**plan.to_dict())` equals the plan."""
        return {name: value for name, value in dataclasses.asdict(self).items() if name != "trace"}

    def to_text(self) -> str:
        """The form that `parse` reads."""
        return "\n".join(" | ".join(map(self._steps_text, need)) for need in self.needs)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read one need a line, with `|` between alternatives written as `action: object: part`."""
        steps, needs = [], []
        for number, line in enumerate(text.splitlines(), start=1):
            if not line.strip():
                continue
            written = [[word.strip() for word in step.split(":")] for step in line.split("|")]
            if not all(len(words) in (2, 3) and all(words) for words in written):
                raise InputError(f"Plan line {number}: write 'action: object', then ': part'.")
            steps += [SubAction(*words) for words in written]
            needs.append(tuple(dict.fromkeys(words[1] for words in written)))
        return cls(tuple(dict.fromkeys(steps)), tuple(needs))

    def _steps_text(self, name: str) -> str:
        steps = [s for s in self.sub_actions if s.object == name] or [SubAction("use", name)]
        return " | ".join(": ".join(filter(None, (s.action, s.object, s.part))) for s in steps)


@dataclasses.dataclass(frozen=True, eq=False)
class Region:
    """One of SAM's masks, with the wanted object that it resembles most."""

    object: str
    score: float  # what the threshold is compared with
    box: Box  # in the photo's pixels
    coarse_mask: np.ndarray = field(repr=False)  # bool, at SAM's output size
    shape: tuple[int, int] = field(repr=False)  # of the photo

    @property
    def mask(self) -> np.ndarray:
        """bool (H, W) at the photo's size, made on request."""
        return resize_mask(self.coarse_mask, self.shape)


def union(regions: Iterable[Region]) -> np.ndarray:
    """What one or more regions cover together: bool, at SAM's output size."""
    return np.asarray(np.any([region.coarse_mask for region in regions], axis=0))
