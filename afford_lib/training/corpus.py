"""The reasoner's training sentences, from the model-written corpus and crowd-written uses."""

import re
import string
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from afford_lib.errors import InputError
from afford_lib.reasoning import vocabulary
from afford_lib.reasoning.vocabulary import Entry, Use

_MARK = re.compile(r"\[([^\]]*)\]\((\w+)\)")
_PICKS = re.compile(r"\{(where|side|size|colour)\}")  # a template that picks one instance
_FILLS = {"use": 14, "take": 8, "either": 8, "both": 8, "wish": 14, "instead": 12, "forbid": 8}
_WORDS = {
    "colour": "red orange yellow green blue purple pink brown black white grey gray silver beige",
    "size": "big bigger biggest large larger largest tall tallest long "
    "small smaller smallest little tiny short",
    "where": "left leftmost left-hand right rightmost right-hand middle central "
    "top upper topmost bottom lower lowest",
    "side": "left right",
}
_OPENINGS = ("", "", "I want to ", "I need to ", "please ")
_OFFENSIVE = re.compile(
    r"\b(kill|murder|stab|sex|porn|suicid|rape|tortur|fuck|shit|piss|weapon|drug|hurt|attack|"
    r"strangl|beat (up|some)|hit (some|people|person)|masturb|dead|naked|whore|slave)"
)
_GRADES = (1.0, 0.45, 0.15)  # of an answer that is best, good, or will do at a pinch
Item = TypeVar("Item")
Worths = dict[str, float]  # of objects or a task, as answers; best first


@dataclass(frozen=True)
class Example:
    marked: str  # as in "[open](act) the [jar](tool)"
    intent: str
    kind: str  # where it comes from
    answers: Worths = field(default_factory=dict)
    use: tuple[str, Use] | None = None  # an object, and which of its uses is meant
    phrase: str = ""  # the remembered phrase that it was made from, and so must not recall
    shape: str = ""  # its template, or else itself

    @property
    def text(self) -> str:
        return unmarked(self.marked)

    @property
    def roles(self) -> list[str]:
        """Of each character of `text`."""
        pieces = _MARK.split(self.marked)  # plain, words, role, plain, …
        roles = ["other"] * len(pieces[0])
        for words, role, plain in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            roles += [role] * len(words) + ["other"] * len(plain)
        return roles


@dataclass(frozen=True)
class Corpus:
    examples: list[Example]
    phrases: dict[str, Worths]  # what the reader remembers, with the answers to each
    requests: dict[str, tuple[str, Use]]  # likewise, with the use that each asks for


def unmarked(text: str) -> str:
    return _MARK.sub(r"\1", text)


def is_held(text: str, share: float) -> bool:
    return zlib.crc32(text.encode()) % 1000 < 1000 * share


def graded(written: str) -> Worths:
    """From "sofa, bed > chair > rug"."""
    if len(grades := written.split(" > ")) > len(_GRADES):
        raise InputError(f"The answers {written!r} have more than {len(_GRADES)} grades.")
    pairs = zip(grades, _GRADES, strict=False)
    return {name: worth for names, worth in pairs for name in names.split(", ")}


def read_corpus(folder: Path, uses: Path) -> Corpus:
    def rows(name: str) -> list[list[str]]:
        return vocabulary.rows((folder / name).read_text(encoding="utf-8"))

    rng = np.random.default_rng(0)
    wishes = [
        _wish(marked, graded(names), intent)
        for intent, file in (("wish", "wishes.txt"), ("place", "places.txt"))
        for marked, names in rows(file)
    ]
    named = [_named(*row) for row in rows("named.txt")]
    tasks = [
        Example(wording, "task", "task", {task.name: 1}, phrase=unmarked(wording), shape=wording)
        for task in vocabulary.tasks()
        for wording in (*task.wordings, task.name)
    ]
    unclear = [
        *(" | ".join(row) for row in rows("unclear.txt")),
        *(_noise(rng) for _ in range(150)),
    ]
    written = [
        *wishes,
        *named,
        *tasks,
        *(Example(t, "unclear", "unclear", shape=t) for t in unclear),
    ]
    purposes = _collect((p, e.name) for e in vocabulary.entries() for p in e.purposes)
    crowd = _collect(_crowd_uses(uses))
    filler = _Filler(rng, wishes, purposes)
    shapes = rows("shapes.txt")
    filled = [filler.fill(*row) for row in shapes for _ in range(_FILLS[row[0]])]
    picking = [row for row in shapes if row[0] != "wish" and _PICKS.search(row[1])]
    filled += [filler.fill_with_stranger(*row) for row in picking for _ in range(6)]
    # Each use of each object as a bare command, against the commands that need another tool.
    filled += [filler.command(entry, use) for entry in vocabulary.entries() for use in entry.uses]
    filled += [filler.command() for _ in range(len(wishes) // 6)]
    filled = [example for example in filled if not filler.needs_a_tool(example)]
    commands = [wish for wish in wishes if re.match(r"\[[^\]]*\]\(act\).*\(thing\)", wish.marked)]
    filled += [filler.reworded(command) for command in commands]
    asked = [
        Example(f"I want to {use}", "wish", "uses", names, phrase=use, shape=use)
        for use, names in crowd.items()
    ]
    hurried = [_hurried(e, rng) for e in written if rng.random() < 0.2 and e.intent != "unclear"]
    filled = [_hurried(e, rng) if rng.random() < 0.25 else e for e in filled]
    phrases = crowd | purposes | {e.phrase: _with_refused(e) for e in written if e.phrase}
    requests = {
        f"{use.action} the {entry.name}" + (f", {use.part}" if use.part else ""): (entry.name, use)
        for entry in vocabulary.entries()
        for use in entry.uses
    }
    requests |= {example.text: example.use for example in named if example.use}
    return Corpus([*written, *filled, *asked, *hurried], phrases, requests)


def _wish(marked: str, answers: Worths, intent: str) -> Example:
    entry = vocabulary.find(next(iter(answers)))
    verbs = [words.lower().split()[0] for words, role in _MARK.findall(marked) if role == "act"]
    spoken = [use for use in (entry.uses if entry else ()) if use.action.split()[0] in verbs]
    use = (entry.name, (*spoken, *entry.uses)[0]) if entry else None
    return Example(marked, intent, "wish", answers, use, unmarked(marked), marked)


def _with_refused(example: Example) -> Worths:
    """What a like wish without the refusal should recall. A plan bars refused objects anyway."""
    refused = (words for words, role in _MARK.findall(example.marked) if role == "no")
    known = (entry.name for entry in map(vocabulary.find, refused) if entry)
    return dict.fromkeys(known, 1.0) | example.answers


def _named(intent: str, marked: str, label: str = "") -> Example:
    if not label:  # it names something outside the vocabulary
        return Example(marked, intent, "named", shape=marked)
    name, action, *part = (word.strip() for word in label.split(":"))
    uses = entry.uses if (entry := vocabulary.find(name)) else ()
    on_part = [use for use in uses if (use.part or "").rstrip("s") == "".join(part).rstrip("s")]
    use = next((use for use in on_part if use.action == action), next(iter(on_part), None))
    phrase = "" if "(tool)" in marked else unmarked(marked)  # a named object needs no recall
    return Example(marked, intent, "named", {name: 1}, (name, use) if use else None, phrase, marked)


def _crowd_uses(folder: Path) -> Iterator[tuple[str, str]]:
    triples = pd.read_csv(folder / "conceptnet.csv").query("relation == 'UsedFor'")
    pairs = [
        *triples[["text", "thing"]].to_numpy(),
        *pd.read_csv(folder / "atomic.csv").to_numpy()[:, ::-1],
    ]
    for use, thing in pairs:
        if (entry := vocabulary.find(str(thing))) and not _OFFENSIVE.search(str(use)):
            yield re.sub(r"[\[\]]", "", str(use)).strip(". "), entry.name


def _collect(pairs: Iterator[tuple[str, str]]) -> dict[str, Worths]:
    found: dict[str, Worths] = {}
    for phrase, name in pairs:
        found.setdefault(phrase, {})[name] = 1
    return found


def _noise(rng: np.random.Generator) -> str:
    keys = list(rng.choice([string.ascii_lowercase, "asdfghjkl", "qwertyuiop", "zxcvbnm123"]))
    return " ".join(
        "".join(rng.choice(keys, rng.integers(3, 9))) for _ in range(rng.integers(1, 4))
    )


def _hurried(example: Example, rng: np.random.Generator) -> Example:
    """Without the closing mark, and half the time with one letter dropped, doubled or swapped."""
    marked = example.marked.rstrip(".?!")
    words = list(re.finditer(r"(?<![(\w])[a-z]{5,}", marked))
    if words and rng.random() < 0.5:
        word = words[rng.integers(len(words))]
        at = int(rng.integers(word.start() + 1, word.end() - 1))
        one, next_one = marked[at], marked[at + 1]
        slip = [next_one, one + one + next_one, next_one + one][rng.integers(3)]
        marked = marked[:at] + slip + marked[at + 2 :]
    return replace(example, marked=marked)


class _Filler:
    """Fills a template's slots. Objects that answer many wishes are drawn more often."""

    def __init__(
        self, rng: np.random.Generator, wishes: list[Example], purposes: dict[str, Worths]
    ) -> None:
        self.rng, self.purposes = rng, purposes
        self.beside = {entry.name: Counter[str]() for entry in vocabulary.entries()}
        for wish in wishes:
            for name in (name for name, worth in wish.answers.items() if worth == 1):
                self.beside[name].update(wish.answers)  # type: ignore[arg-type]
        weights = np.array([1 + others[name] for name, others in self.beside.items()]) ** 0.6
        self.chances = weights / weights.sum()
        marks = [{role: words.lower() for words, role in _MARK.findall(w.marked)} for w in wishes]
        self.tool_verbs = Counter(own.get("act") for own in marks if "thing" in own)
        self.tool_verbs.subtract(2 * [entry.uses[0].action for entry in vocabulary.entries()])
        things = Counter(own["thing"] for own in marks if "thing" in own)
        self.unknown = [t for t, n in things.items() if n > 2 and not vocabulary.find_head(t)]

    def fill(self, kind: str, template: str) -> Example:
        tool, second, other, near, refused = (self._entry() for _ in range(5))
        use, purpose = self._pick(tool.uses), self._pick(tool.purposes)
        answers: Worths = {tool.name: 1}
        if "{act}" not in template and "{part}" not in template:
            use = tool.uses[0]
        if kind == "wish":
            answers = self.purposes[purpose]
            stand_in = self._pick([*self._stand_ins(tool)] or [refused.name])
            refused = vocabulary.find(stand_in) or refused
        elif kind == "instead":
            refused, answers = tool, self._stand_ins(tool)
        slots = {
            "tool": f"[{self._name(tool)}](tool)",
            "tool2": f"[{self._name(second)}](tool)",
            "part": f"[{use.part or 'handle'}](part)",
            "act": f"[{use.action}](act)",
            "purpose": re.sub(r"^(\w+)", r"[\1](act)", purpose),
            "no": f"[{self._name(refused)}](no)",
            "near": f"[{self._name(near)}](near)",
            "other": self._name(other),
        }
        for slot, words in _WORDS.items():
            slots[slot] = f"[{self._pick(words.split())}]({'where' if slot == 'side' else slot})"
        return Example(
            template.format(**slots),
            {"both": "use", "instead": "wish"}.get(kind, kind),
            "template",
            answers if kind in ("use", "take", "wish", "instead") else {},
            (tool.name, use) if kind == "use" else None,
            purpose if kind == "wish" else "",
            template,
        )

    def fill_with_stranger(self, kind: str, template: str) -> Example:
        """It names something outside the vocabulary."""
        named = template.replace("{tool}", f"[{self._pick(self.unknown)}](tool)")
        return replace(self.fill(kind, named), answers={}, use=None, shape=template)

    def needs_a_tool(self, example: Example) -> bool:
        """Whether it says "cut the cake", which lists a use of the cake but asks for a knife."""
        action = example.use[1].action if example.use and "(part)" not in example.marked else ""
        return f"[{action}](act)" in example.marked and self.tool_verbs[action] > 2

    def reworded(self, command: Example) -> Example:
        """In the dress of the other commands, so that only its meaning tells it from them."""
        marked = self._pick(_OPENINGS) + command.marked.rstrip(".?!")
        if self.rng.random() < 0.3:
            marked = re.sub(
                r"\b(the|this|my) \[([aeiou])?",
                lambda m: f"a{'n' * bool(m[2])} [{m[2] or ''}",
                marked,
            )
        return replace(command, marked=marked)

    def command(self, entry: Entry | None = None, use: Use | None = None) -> Example:
        entry = entry or self._entry()
        use = use or self._pick(entry.uses[:2])
        opening, article = (
            self._pick(_OPENINGS),
            self._pick(("the", "the", "the", "my", "this", "a")),
        )
        marked = f"{opening}[{use.action}](act) {article} [{self._name(entry)}](tool)"
        marked += self._pick(("", "."))
        return Example(marked, "use", "template", {entry.name: 1}, (entry.name, use), shape=marked)

    def _stand_ins(self, entry: Entry) -> Worths:
        """The objects that most often answer the same wishes."""
        own = vocabulary.kinds(entry.name)
        others = [pair for pair in self.beside[entry.name].most_common(8) if pair[0] not in own]
        return {name: count / others[0][1] for name, count in others}

    def _entry(self) -> Entry:
        return vocabulary.entries()[self.rng.choice(len(self.chances), p=self.chances)]

    def _name(self, entry: Entry) -> str:
        name = entry.name if self.rng.random() < 0.7 else self._pick(entry.names)
        return name + "s" * (self.rng.random() < 0.1 and name[-1] not in "shxy")

    def _pick(self, items: Sequence[Item]) -> Item:
        return items[int(self.rng.integers(len(items)))]
