"""What the stages hand to each other: a plan, and the regions that show its objects."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from dataclasses import field
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import ConfigDict, Field, StringConstraints, ValidationError
from pydantic.dataclasses import dataclass
from scipy import ndimage

from afford_lib import plan_text
from afford_lib.errors import InputError
from afford_lib.storage.images import (
    Box,
    as_array,
    as_map,
    bounding_box,
    fit,
    resize_map,
    resize_mask,
)

MAX_INSTRUCTION = 1000  # characters
MAX_OBJECTS = 50
_FAINTEST = 0.001
ANY_ACTION = "use somehow"  # asks a localizer for all that it knows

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


def landmark_of(which: str | None) -> str | None:
    found = re.search(r"\bnear (?:the )?([^,]+)", which or "")
    return (found[1].strip() or None) if found else None


@dataclass(frozen=True, config=_STRICT)
class SubAction:
    """One step, such as SubAction("cut with", "knife", "blade")."""

    action: Name
    object: Name
    part: Name | None = None
    wording: str | None = None  # the user's own words, when they speak of this very object
    which: str | None = None  # picks one instance: "left", "big, red", "near laptop"

    def __str__(self) -> str:
        text = f"{self.action} {self.object}" + (f" ({self.part})" if self.part else "")
        return f"{text}: {self.which}" if self.which else text


@dataclass(frozen=True, config=_STRICT)
class Plan:
    """Which objects to use, and how.

    Every group of `needs` is needed, and any object of a group meets it, best first:
    [["knife", "scissors"], ["apple"]]. By default all objects are alternatives.
    `targets` are only acted upon, so they are shown with a tool but serve nothing alone.
    `usefulness` weighs objects from 0 to 1; one left out has 1.
    `refused` objects are never lit, under whatever name they are found.
    `instruction` is filled in before a grounder gets the plan.
    """

    sub_actions: tuple[SubAction, ...]
    needs: tuple[tuple[Name, ...], ...] = ()
    targets: tuple[Name, ...] = ()
    usefulness: dict[str, Annotated[float, Field(ge=0, le=1)]] = field(
        default_factory=dict, hash=False
    )
    refused: tuple[Name, ...] = ()
    trace: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    instruction: str = field(default="", compare=False, repr=False)

    def __post_init__(self) -> None:
        acted_on = tuple(dict.fromkeys(step.object for step in self.sub_actions))
        needs = tuple(tuple(dict.fromkeys(need)) for need in self.needs)
        object.__setattr__(self, "needs", needs or (acted_on,) * bool(acted_on))
        object.__setattr__(self, "sub_actions", tuple(dict.fromkeys(self.sub_actions)))
        object.__setattr__(self, "targets", tuple(sorted(set(self.targets))))
        object.__setattr__(self, "refused", tuple(sorted(set(self.refused))))
        if both := set(self.refused) & set(self.objects):
            raise InputError(f"The plan both needs and refuses {sorted(both)}.")
        if not all(self.needs):
            raise InputError("A need must name at least one object.")
        if strays := {*acted_on, *self.targets, *self.usefulness} - set(self.objects):
            raise InputError(f"The plan's needs leave out {sorted(strays)}.")
        if max(len(self.objects), len(self.dark), len(self.sub_actions) // 4) > MAX_OBJECTS:
            raise InputError(f"A plan holds at most {MAX_OBJECTS} objects, with 4 steps each.")

    @property
    def objects(self) -> list[str]:
        """The most useful first, and targets last. Among equals, each need's first choice leads."""
        ranks = range(max(map(len, self.needs), default=0))
        ranked = (need[rank] for rank in ranks for need in self.needs if rank < len(need))
        return sorted(dict.fromkeys(ranked), key=lambda n: (n in self.targets, -self.weight(n)))

    @property
    def dark(self) -> list[str]:
        """What is looked for only to be left unlit: refused objects, and landmarks."""
        landmarks = (landmark_of(step.which) for step in self.sub_actions)
        names = dict.fromkeys(filter(None, (*self.refused, *landmarks)))
        return [name for name in names if name not in self.objects]

    @property
    def steps(self) -> list[SubAction]:
        """The sub-actions, and an open one for each object that has none."""
        acted_on = {step.object for step in self.sub_actions}
        idle = [SubAction(ANY_ACTION, name) for name in self.objects if name not in acted_on]
        return [*self.sub_actions, *idle]

    def weight(self, name: str) -> float:
        return self.usefulness.get(name, 1.0)

    def to_dict(self) -> dict[str, Any]:
        """JSON-ready, and `Plan(**plan.to_dict())` equals the plan."""
        content = dataclasses.asdict(dataclasses.replace(self, trace={}))
        return {name: content[name] for name in content if name not in ("trace", "instruction")}

    def to_text(self) -> str:
        """The form that `parse` reads, with nothing lost."""
        return plan_text.write(self.to_dict())

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read one need a line, with `|` between alternatives written as `action: object: part`."""
        try:
            return cls(**plan_text.read(text))
        except ValidationError as error:
            raise InputError(f"The plan cannot be used: {error.errors()[0]['msg']}") from None


@dataclasses.dataclass(frozen=True, eq=False)
class Region:
    """Where in the photo one of the plan's objects is."""

    object: str
    score: float  # what the threshold is compared with
    box: Box  # in the photo's pixels
    coarse_mask: np.ndarray = field(repr=False)  # bool, over the whole photo at any size
    shape: tuple[int, int] = field(repr=False)  # of the photo
    # Once it is localized: its object's map, and the object's other chosen regions.
    heat: np.ndarray | None = field(default=None, repr=False)
    others: tuple["Region", ...] = field(default=(), repr=False)

    @classmethod
    def from_mask(cls, object: str, score: float, mask: Any) -> Self:
        """`score` is from 0 to 1. `mask` is (h, w) in the photo's proportions: bool, 0 and 255, or
        probabilities, as an array, a tensor or a PIL image."""
        name = "The grounder's mask in Region.from_mask"
        values = as_map(mask, name)
        if values.min() < 0 or (values.max() > 1 and not np.isin(values, (0, 255)).all()):
            raise InputError(f"{name} must be bool, 0 and 255, or from 0 to 1; cut logits at 0.")
        is_number = hasattr(score, "__float__") and np.prod(getattr(score, "shape", 1)) == 1
        if not (isinstance(object, str) and is_number and 0 <= score <= 1):
            raise InputError(
                "Region.from_mask takes an object's name, the grounder's score from 0 to 1 and a "
                f"mask, not {object!r} and {score!r}."
            )
        return cls.on_photo(object, as_array(score).item(), values > 0.5, values.shape)

    @classmethod
    def on_photo(cls, object: str, score: float, mask: np.ndarray, shape: tuple[int, ...]) -> Self:
        """A bool `mask` that is stretched over a photo of `shape`."""
        box = bounding_box(mask, shape) if mask.any() else (0, 0, 0, 0)
        return cls(object, float(score), box, mask, (shape[0], shape[1]))

    @property
    def mask(self) -> np.ndarray:
        """bool (H, W) at the photo's size, made on request."""
        return resize_mask(self.coarse_mask, self.shape)

    @property
    def part_mask(self) -> np.ndarray:
        """bool (H, W): the part to act on, which is where its heat is over half its own peak."""
        return resize_map(self.coarse_part, self.shape) > 0.5

    @cached_property
    def point(self) -> tuple[int, int] | None:
        """x and y in the photo's pixels, well inside the part; None if it got no heat."""
        if not (part := self.coarse_part).any():
            return None
        depth = ndimage.distance_transform_edt(np.pad(part > 0.5, 1))[1:-1, 1:-1]
        place = np.unravel_index((depth * part**4).argmax(), part.shape)
        y, x = ((np.add(place, 0.5) * self.shape) // part.shape).astype(int).tolist()
        return x, y

    @cached_property
    def coarse_part(self) -> np.ndarray:
        """Its object's heat where this is the nearest of its regions, scaled to peak at 1."""
        if self.heat is None:
            return np.zeros((1, 1), np.float32)
        own = self.heat
        if self.others:
            owner, _ = nearest_region([self, *self.others], fit(self.shape, 192))
            own = own * resize_mask(owner == 0, own.shape)
        is_lit = own.max() > _FAINTEST * self.heat.max()  # and not just another region's tail
        return own / own.max() if is_lit else np.zeros_like(own)


class Regions(list[Region]):
    """One object's chosen regions, best first, which also know the rest of the scene."""

    def __init__(self, name: str, chosen: list[Region], ranked: list[Region]) -> None:
        super().__init__(region for region in chosen if region.object == name)
        self.chosen, self.ranked = chosen, ranked


def union(regions: Iterable[Region]) -> np.ndarray:
    """What one or more regions cover together: bool, at their masks' size."""
    return np.asarray(np.any([region.coarse_mask for region in regions], axis=0))


def nearest_region(regions: Sequence[Region], shape: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """For each pixel of a map of `shape`: the nearest region's index, and how far away it is."""
    owner = np.full(shape, -1)
    for index, region in reversed(list(enumerate(regions))):
        cover = resize_map(region.coarse_mask, shape)
        owner[cover >= min(0.5, max(cover.max(), 1e-6))] = index
    distance, places = ndimage.distance_transform_edt(owner < 0, return_indices=True)
    return owner[tuple(places)].clip(0), distance
