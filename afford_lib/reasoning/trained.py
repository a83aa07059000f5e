"""The default reasoner: a plan from what the trained reader makes of the instruction."""

import difflib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from afford_lib.reasoning import vocabulary
from afford_lib.reasoning.reading import MOST_NAMED, Read, TrainedReader
from afford_lib.reasoning.vocabulary import Task, Use
from afford_lib.records import Plan, SubAction
from afford_lib.storage.checkpoints import Checkpoint

SHIPPED = Path(__file__).with_name("reader.safetensors")
_QUALITIES = ("colour", "size", "where")
_PRONOUN = re.compile(r"it|th(em|is|at|ese|ose)|ones?|(some|any|every)?things?|stuff|\w+self")
Need = tuple[str, ...]  # alternatives


@dataclass(frozen=True)
class TrainedReasoner:
    read: TrainedReader
    k: int
    predicates: tuple[str, ...] = ()
    softness: float = 0.25  # usefulness is this power of an object's chance over the best one's
    least_useful: float = 0.4
    task_share: float = 0.07  # from here up, a wish is taken to be a known task as well
    whole_task: float = 0.3  # below this share, a task is at most like a known one
    only_task: float = 0.85  # from here up, too few votes are left to rank a wish's objects
    place_chance: float = 0.1  # from here up, a wish asks for a place; the corpus blurs the two

    def __call__(self, instruction: str, image: object = None) -> Plan:
        read = self._settled(self.read(instruction))
        trace = {"intent": read.intent, "words": read.words, "scores": read.objects}
        if read.intent == "unclear":
            return Plan((), trace=trace)
        named = _names(read.words["tool"])
        things = _names([words for words in read.words["thing"] if not _PRONOUN.fullmatch(words)])
        if read.intent == "forbid" and (forbidden := _names([*read.words["no"], *named])):
            return Plan((), refused=tuple(forbidden), trace=trace)
        refused, barred = _refusals(read, named)
        task, usefulness = _task_needs(read, barred, named, things), dict[str, float]()
        if read.intent == "task":
            needs = [tuple(name for name in need if name in named) or need for need in task]
            needs += [(name,) for name in named if not any(name in need for need in task)]
        elif not named or read.intent in ("wish", "place"):
            needs, usefulness = self._for_wish(read, task, barred | {*things})
        else:
            needs = [tuple(named)] if read.intent == "either" else [(name,) for name in named]
        tools = list(dict.fromkeys(name for need in needs for name in need))
        # The localizer gets the very words only if they name the object; a wish would blur its map.
        wording = instruction if len(needs) == 1 and {*needs[0]} <= {*named} else None
        steps = [replace(self._step(name, read, name in named), wording=wording) for name in tools]
        steps = [replace(step, which=_which(read, step.object, named)) for step in steps]
        targets = (
            [n for n in dict.fromkeys((*things, *named)) if n not in (*tools, *refused)]
            if tools and read.intent != "place"  # what is to be put there stays unlit
            else []
        )
        steps += [SubAction(next(iter(read.words["act"]), "use"), name) for name in targets]
        if self.predicates:
            steps = [replace(step, action=self._nearest(step.action)) for step in steps]
        needs += [(name,) for name in targets]
        if usefulness:  # what only a task's other steps need serves nothing alone
            targets += [name for name in tools if name not in usefulness]
        return Plan(tuple(steps), tuple(needs), tuple(targets), usefulness, tuple(refused), trace)

    @property
    def checkpoint(self) -> Checkpoint:
        return self.read.checkpoint

    def models(self) -> dict[str, str]:
        sentence_model = self.read.sentences.weights.identity
        return {"reasoner": self.read.checkpoint.identity, "sentence_model": sentence_model}

    def _settled(self, read: Read) -> Read:
        """With the intent that the recalled phrases and the runner-up bear out."""
        if read.intent == "task" and read.task_share < self.whole_task:
            is_named = read.words["tool"] and read.chance_of("use") > read.chance_of("wish")
            read = replace(read, intent="use" if is_named else "wish")
        if read.intent == "wish" and read.task_share > self.only_task and not read.words["no"]:
            read = replace(read, intent="task")
        if read.intent == "wish" and read.chance_of("place") > self.place_chance:
            read = replace(read, intent="place")
        return read

    def _for_wish(
        self, read: Read, task: list[Need], barred: set[str]
    ) -> tuple[list[Need], dict[str, float]]:
        """One need of ranked alternatives, and the other needs of `task` if it is that too."""
        chances = {name: chance for name, chance in read.objects.items() if name not in barred}
        best = max(chances.values())
        weights = ((name, round((c / best) ** self.softness, 2)) for name, c in chances.items())
        useful = {n: w for n, w in itertools.islice(weights, self.k) if w >= self.least_useful}
        shared = [name for name in [*chances][:5] if any(name in need for need in task)]
        is_only_place = read.chance_of("place") > 1 - self.place_chance
        if is_only_place or read.task_share < self.task_share or not shared:
            return [tuple(useful)], useful
        others = [need for need in task if shared[0] not in need]
        main = tuple(n for n in useful if not any(n in need for need in others)) or (shared[0],)
        return [main, *others], useful

    def _step(self, name: str, read: Read, is_named: bool) -> SubAction:
        entry, verb = vocabulary.find_head(name), next(iter(read.words["act"]), None)
        part = next(iter(read.words["part"]), None) if is_named else None
        uses = entry.uses if entry else ()
        if part:
            uses = tuple(
                use for use in uses if use.part in (*vocabulary.noun_forms(part), part + "s")
            )
            use = Use(verb or (uses[0].action if uses else "use"), part)
        elif read.intent == "take":
            use = next((use for use in uses if use.action == "hold"), Use("hold", None))
        elif entry and read.intent != "task":
            # Uses of one part add up, as to open and to close a door do.
            is_shared = torch.tensor([[use.part == other.part for other in uses] for use in uses])
            chances = self.read.score_uses(read, entry).softmax(dim=0)
            use = uses[(is_shared.float() @ chances + 0.01 * chances).argmax()]
        else:
            use = uses[0] if uses else Use(verb or "use", None)
        return SubAction(use.action, name, use.part)

    def _nearest(self, action: str) -> str:
        vectors = self.read.sentences([action, *(p.replace("_", " ") for p in self.predicates)])
        return self.predicates[int((vectors[1:] @ vectors[0]).argmax())]


def _refusals(read: Read, named: list[str]) -> tuple[list[str], set[str]]:
    """The refused objects, and all of the vocabulary that they bar."""
    said = {words: name for words in read.words["no"] if (name := _names([words])[0]) not in named}
    if named and read.intent in ("use", "take"):  # "not the blue one", "not by the blade"
        parts = {use.part for e in filter(None, map(vocabulary.find_head, named)) for use in e.uses}
        said = {
            w: name for w, name in said.items() if vocabulary.find_head(name) and name not in parts
        }
    # "Glasses" may be spectacles, or more than one drinking glass.
    readings = (vocabulary.find(form) for words in said for form in vocabulary.noun_forms(words))
    names = (*said, *said.values(), *(entry.name for entry in readings if entry))
    barred = {kind for name in names for kind in vocabulary.kinds(name)}
    return list(dict.fromkeys(said.values())), barred


def _task_needs(read: Read, barred: set[str], named: list[str], things: list[str]) -> list[Need]:
    """Those of the likeliest task, as far as they fit this instruction."""
    unlit = _replaced(read.task, {*named, *things})
    unlit |= {*things} if read.intent == "place" else set()  # what is to be put there
    allowed = (tuple(name for name in need if name not in barred) for need in read.task.needs)
    return [need for need in allowed if need and unlit.isdisjoint(need)]


def _replaced(task: Task, said: set[str]) -> set[str]:
    """Its own subjects that another object stands in for: slicing an orange needs no apple."""
    others = filter(None, map(vocabulary.find, said.difference(*task.needs)))
    uses = {use for entry in others for use in entry.uses}
    _, _, subjects = task.name.partition(" ")  # the verb may be a tool, as "mop" is
    entries = filter(None, map(vocabulary.find, vocabulary.named_in(subjects) - said))
    return {entry.name for entry in entries if not uses.isdisjoint(entry.uses)}


def _names(phrases: Sequence[str]) -> list[str]:
    """The vocabulary's name for each, past a typing error too. An unknown one stays as it is."""
    known = [entry.name for entry in vocabulary.entries()]

    def name(phrase: str) -> str:
        if entry := vocabulary.find(phrase):
            return entry.name
        return next(iter(difflib.get_close_matches(phrase, known, 1, 0.9)), phrase)

    return list(dict.fromkeys(map(name, phrases)))


def _which(read: Read, name: str, named: list[str]) -> str | None:
    """The words that pick an instance of `name`: each describes the noun after it, or else the
    last tool before it. One that is negated, or describes anything but a tool, is left out."""
    found, last_tool = [], None
    for index, (role, text) in enumerate(read.phrases):
        last_tool = text if role == "tool" else last_tool
        is_negated = index > 0 and "not" in read.phrases[index - 1][1].split()[-3:]
        if role in (*_QUALITIES, "near") and not is_negated:
            following = (pair for pair in read.phrases[index:] if pair[0] not in _QUALITIES)
            next_role, noun = next(following, ("other", "")) if role != "near" else ("other", "")
            owner = noun if next_role == "tool" else last_tool
            is_ours = owner is None or name not in named or _names([owner]) == [name]
            if is_ours and next_role not in ("thing", "no", "near"):
                found.append(f"near {_names([text])[0]}" if role == "near" else text)
    return ", ".join(found[:MOST_NAMED]) or None
