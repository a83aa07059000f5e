"""The default reasoner: a plan from what the trained reader makes of the instruction."""

import difflib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from afford_lib.encoders.sentences import Sentences
from afford_lib.errors import ModelError
from afford_lib.reasoning import vocabulary
from afford_lib.reasoning.reader import INTENTS, ROLES, Reader, score_uses
from afford_lib.reasoning.vocabulary import Task, Use
from afford_lib.records import Plan, SubAction
from afford_lib.storage import cache
from afford_lib.storage.checkpoints import Checkpoint

SHIPPED = Path(__file__).with_name("reader.safetensors")
_NAMED_NEED = 0.1  # adds to a task's closeness, for each of its needs that the instruction names
_QUALITIES = ("colour", "size", "where")
_MOST_NAMED = 8  # of one role


@dataclass(frozen=True)
class Read:
    """What the network makes of one instruction."""

    intent: str
    phrases: list[tuple[str, str]]  # the whole instruction, as roles and their words
    objects: dict[str, float]  # the vocabulary's, with their chances, best first
    task: Task  # the likeliest
    task_closeness: float  # to the nearest of its wordings, and more if its needs are named
    use: Tensor

    @property
    def words(self) -> dict[str, list[str]]:
        own = {role: [text for r, text in self.phrases if r == role] for role in ROLES[1:]}
        return {role: texts[:_MOST_NAMED] for role, texts in own.items()}


def answer_names() -> tuple[str, ...]:
    return (*(e.name for e in vocabulary.entries()), *(task.name for task in vocabulary.tasks()))


def mentioned(text: str) -> Tensor:
    """For each of `answer_names`: is it an object that `text` names, and how many needs of it?"""
    words = re.findall(r"[\w-]+", text.lower())
    phrases = (" ".join(words[i : i + n]) for n in (1, 2, 3) for i in range(len(words)))
    found = {entry.name for entry in filter(None, map(vocabulary.find, phrases))}
    objects = [(entry.name in found, 0) for entry in vocabulary.entries()]
    tasks = [(0, sum(not found.isdisjoint(need) for need in t.needs)) for t in vocabulary.tasks()]
    return torch.tensor(objects + tasks, dtype=torch.int8)


class TrainedReader:
    def __init__(self, checkpoint: Checkpoint, sentences: Sentences) -> None:
        self.checkpoint, self.sentences = checkpoint, sentences
        self._recent = cache.Recent[Read](64)

    @property
    def identity(self) -> str:
        return f"{self.checkpoint.identity} {self.sentences.identity}"

    @cached_property
    def network(self) -> Reader:
        self.checkpoint.check_frozen(sentence_model=self.sentences.weights)
        if self.checkpoint.info.objects != answer_names():
            raise ModelError("The reasoner was trained on another vocabulary; train it again.")
        return self.checkpoint.build(Reader)

    def __call__(self, instruction: str) -> Read:
        return self._recent.get(instruction, lambda: self._read(instruction))

    @torch.no_grad()
    def _read(self, instruction: str) -> Read:
        tokens, mentions = self.sentences.tokens([instruction]), mentioned(instruction)
        found, entries = self.network(tokens.states, mentions[None]), vocabulary.entries()
        chances, order = found.answers[0, : len(entries)].softmax(dim=0).topk(48)
        task = int(found.answers[0, len(entries) :].argmax())
        is_its_wording = self.network.labels[:, 0] == len(entries) + task
        intent, roles = INTENTS[found.intent.argmax()], found.roles[0].log_softmax(dim=1)
        words = _phrases(instruction, tokens.spans[0], roles)
        if intent in ("use", "take") and all(
            role != "tool" for role, _ in words
        ):  # then a doubtful word will do
            roles[:, ROLES.index("tool")] += 3
            words = _phrases(instruction, tokens.spans[0], roles)
        return Read(
            intent,
            words,
            {
                entries[index].name: chance
                for index, chance in zip(order, chances.tolist(), strict=True)
            },
            vocabulary.tasks()[task],
            float((found.closeness[0] * is_its_wording).max())
            + _NAMED_NEED * int(mentions[len(entries) + task, 1]),
            found.use[0],
        )


@dataclass(frozen=True)
class TrainedReasoner:
    read: TrainedReader
    k: int
    predicates: tuple[str, ...] = ()
    softness: float = 0.22  # usefulness is this power of an object's chance over the best one's
    least_useful: float = 0.4
    task_closeness: float = 0.5  # from here up, a wish is taken to be a known task as well
    usual_use: float = 1  # to its logit, since the corpus asks for rare uses more than people do

    def __call__(self, instruction: str, image: object = None) -> Plan:
        read = self.read(instruction)
        trace = {"intent": read.intent, "words": read.words, "scores": read.objects}
        if read.intent == "unclear":
            return Plan((), trace=trace)
        named, refused, things = (_names(read.words[role]) for role in ("tool", "no", "thing"))
        if read.intent == "forbid" and (refused or named):
            return Plan((), refused=(*refused, *named), trace=trace)
        if named and read.intent in ("use", "take"):  # "not the blue one", "not by the blade"
            parts = {
                use.part for e in filter(None, map(vocabulary.find_head, named)) for use in e.uses
            }
            refused = [name for name in refused if vocabulary.find_head(name) and name not in parts]
        refused = [name for name in refused if name not in named]
        needs, usefulness = self._needs(read, named, refused, things)
        tools = list(dict.fromkeys(name for need in needs for name in need))
        # The localizer can use the very words, unless they are about several objects together.
        wording = instruction if len(needs) == 1 else None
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

    def _needs(
        self, read: Read, named: list[str], refused: list[str], things: list[str]
    ) -> tuple[list[tuple[str, ...]], dict[str, float]]:
        barred = {kind for name in refused for kind in vocabulary.kinds(name)}
        allowed = (tuple(name for name in need if name not in barred) for need in read.task.needs)
        task = [need for need in allowed if need]
        in_task = {name for need in task for name in need}
        if read.intent == "task" and read.task_closeness > self.task_closeness - 0.1:
            return task + [(name,) for name in named if name not in in_task], {}
        if named and read.intent not in ("wish", "place", "task"):
            return [tuple(named)] if read.intent == "either" else [(name,) for name in named], {}
        chances = {n: c for n, c in read.objects.items() if n not in barred and n not in things}
        best = max(chances.values())
        weights = ((name, round((c / best) ** self.softness, 2)) for name, c in chances.items())
        useful = {n: w for n, w in itertools.islice(weights, self.k) if w >= self.least_useful}
        is_like_task = read.intent != "place" and read.task_closeness >= self.task_closeness
        if not is_like_task or in_task.isdisjoint([*chances][:5]):
            return [tuple(useful)], useful
        first = next(name for name in chances if name in in_task)
        others = [need for need in task if first not in need]
        main = tuple(n for n in useful if not any(n in need for need in others)) or (first,)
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
        elif uses and read.intent != "task":
            vectors = torch.from_numpy(self.read.sentences([str(use) for use in uses]))
            logits = score_uses(read.use, vectors)
            logits[0] += self.usual_use
            use = uses[logits.argmax()]
        else:
            use = uses[0] if uses else Use(verb or "use", None)
        return SubAction(use.action, name, use.part)

    def _nearest(self, action: str) -> str:
        vectors = self.read.sentences([action, *(p.replace("_", " ") for p in self.predicates)])
        return self.predicates[int((vectors[1:] @ vectors[0]).argmax())]


def _phrases(text: str, spans: list[tuple[int, int]], logits: Tensor) -> list[tuple[str, str]]:
    """Each word takes its tokens' role, and neighbours of one role make a phrase."""
    words = []
    for word in re.finditer(r"[^\W_]+(?:-[^\W_]+)*|\S", text):
        own = [
            i for i, (start, end) in enumerate(spans) if start < word.end() and end > word.start()
        ]
        is_word = bool(own) and word[0][0].isalnum()
        words.append((ROLES[logits[own].sum(dim=0).argmax()] if is_word else "other", word[0]))
    groups = itertools.groupby(words, key=lambda pair: pair[0])
    return [(role, " ".join(word for _, word in group).lower()[-100:]) for role, group in groups]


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
    return ", ".join(found[:_MOST_NAMED]) or None
