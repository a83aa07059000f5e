"""Running the trained reader on an instruction."""

import itertools
import re
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from afford_lib.encoders.sentences import Sentences
from afford_lib.errors import ModelError
from afford_lib.reasoning import vocabulary
from afford_lib.reasoning.reader import INTENTS, ROLES, Reader, Understanding
from afford_lib.reasoning.vocabulary import Entry, Task
from afford_lib.storage import cache
from afford_lib.storage.checkpoints import Checkpoint

MOST_NAMED = 8  # of one role
_LENIENCE = 3  # logits: how doubtful a word will do as the tool, where one is implied


@dataclass(frozen=True)
class Read:
    """What the network makes of one instruction."""

    intent: str
    phrases: list[tuple[str, str]]  # the whole instruction, as roles and their words
    objects: dict[str, float]  # the vocabulary's, with their chances, best first
    task: Task  # the likeliest
    task_share: float  # of the votes of the phrases that it recalls, for any task
    found: Understanding

    def chance_of(self, intent: str) -> float:
        return float(self.found.intent[0].softmax(dim=0)[INTENTS.index(intent)])

    @property
    def words(self) -> dict[str, list[str]]:
        own = {role: [text for r, text in self.phrases if r == role] for role in ROLES[1:]}
        return {role: texts[:MOST_NAMED] for role, texts in own.items()}


@dataclass(frozen=True)
class Answers:
    """What a reader chooses among, in the order of its outputs: objects, and then tasks."""

    entries: tuple[Entry, ...] = field(default_factory=vocabulary.entries)
    tasks: tuple[Task, ...] = field(default_factory=vocabulary.tasks)

    @classmethod
    def named(cls, names: tuple[str, ...]) -> "Answers":
        """Those of a trained reader, which stays usable as the vocabulary grows."""
        entries = {entry.name: entry for entry in vocabulary.entries()}
        tasks = {task.name: task for task in vocabulary.tasks()}
        if lost := sorted({*names} - {*entries, *tasks}):
            raise ModelError(f"The vocabulary lacks {lost[0]!r}, which this reasoner knows.")
        return cls(
            tuple(entries[name] for name in names if name in entries),
            tuple(tasks[name] for name in names if name in tasks),
        )

    @property
    def names(self) -> tuple[str, ...]:
        return (*(entry.name for entry in self.entries), *(task.name for task in self.tasks))

    def mentioned(self, text: str) -> Tensor:
        """For each: is it an object that `text` names, and how many of its needs does that name?"""
        found = vocabulary.named_in(text)
        objects = [(entry.name in found, 0) for entry in self.entries]
        tasks = [(0, sum(not found.isdisjoint(need) for need in t.needs)) for t in self.tasks]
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
        return self.checkpoint.build(Reader)

    @cached_property
    def answers(self) -> Answers:
        return Answers.named(self.checkpoint.info.objects)

    def __call__(self, instruction: str) -> Read:
        return self._recent.get(instruction, lambda: self._read(instruction))

    @torch.no_grad()
    def score_uses(self, read: Read, entry: Entry) -> Tensor:
        entries = self.answers.entries
        number = torch.tensor([entries.index(entry) if entry in entries else -1])
        vectors = torch.from_numpy(self.sentences([str(use) for use in entry.uses]))
        return self.network.score_uses(read.found, number, vectors[None])[0]

    @torch.no_grad()
    def _read(self, instruction: str) -> Read:
        tokens, mentions = self.sentences.tokens([instruction]), self.answers.mentioned(instruction)
        states = self.sentences.adapted(tokens.states, self.network.adapters)
        found, entries = self.network(states, mentions[None]), self.answers.entries
        chances, order = found.answers[0, : len(entries)].softmax(dim=0).topk(48)
        task = int(found.answers[0, len(entries) :].argmax())
        intent, roles = INTENTS[found.intent.argmax()], found.roles[0].log_softmax(dim=1)
        words = _phrases(instruction, tokens.spans[0], roles)
        if intent in ("use", "take") and all(role != "tool" for role, _ in words):
            roles[:, ROLES.index("tool")] += _LENIENCE
            words = _phrases(instruction, tokens.spans[0], roles)
        return Read(
            intent,
            words,
            {
                entries[index].name: chance
                for index, chance in zip(order, chances.tolist(), strict=True)
            },
            self.answers.tasks[task],
            float(found.recalled[0, len(entries) :].sum()),
            found,
        )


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
