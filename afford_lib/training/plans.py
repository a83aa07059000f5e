"""Training the default reasoner's reader."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from afford_lib.encoders.hardware import Hardware, to_half
from afford_lib.encoders.sentences import Sentences
from afford_lib.reasoning import vocabulary
from afford_lib.reasoning.reader import INTENTS, ROLES, Reader
from afford_lib.reasoning.reading import Answers, TrainedReader
from afford_lib.reasoning.trained import TrainedReasoner
from afford_lib.reasoning.vocabulary import Use
from afford_lib.storage.cache import Arrays
from afford_lib.storage.checkpoints import Checkpoint, CheckpointInfo
from afford_lib.storage.files import digest
from afford_lib.storage.privacy import redact
from afford_lib.training.corpus import Corpus, Example, Worths, is_held, unmarked
from afford_lib.training.feature_store import FeatureStore
from afford_lib.training.fitting import EPOCH_MEANS, Job
from afford_lib.training.recipes import ReasonerRecipe
from afford_lib.training.schedule import Annealed, Steps

_LABELS = 10  # answers kept for each remembered phrase
_RECALLS = 200  # the nearest phrases, which vote; the rest would only add the commonest answers
_CHUNK = 128  # sentences encoded at once
_TRUST = {"wish": 1.0, "task": 1.0, "named": 0.3, "template": 0.3, "uses": 0.2}  # in their answers


def is_validated_on(example: Example, share: float) -> bool:
    """Sentence shapes are held out whole, and so are the objects that sentences name."""
    named = example.answers if example.intent in ("use", "take") else ()
    return any(is_held(text, share) for text in (example.shape, *named))


def build(corpus: Corpus, recipe: ReasonerRecipe) -> Job:
    sentences = Sentences(recipe.sentence_model, Hardware.choose(recipe.device, recipe.precision))
    texts = (example.text for example in corpus.examples)
    states = _states([*texts, *corpus.phrases, *corpus.requests], sentences)
    examples = [e for e in corpus.examples if not is_validated_on(e, recipe.validation_share)]
    held = {
        e.phrase
        for e in corpus.examples
        if is_held(e.shape, recipe.validation_share) and e.kind != "template"
    }
    phrases = {text: names for text, names in corpus.phrases.items() if text not in held}
    held = {e.text for e in corpus.examples if is_validated_on(e, recipe.validation_share)}
    requests = {text: use for text, use in corpus.requests.items() if text not in held}
    vectors, asked = (
        torch.stack([states[text].float().chunk(2, dim=1)[1].sum(dim=0) for text in remembered])
        for remembered in (phrases, requests)
    )
    info = CheckpointInfo(
        kind="plans",
        architecture={
            "text_width": vectors.shape[1],
            "width": recipe.width,
            "answers": len(Answers().names),
            "phrases": len(phrases),
            "reduced": min(recipe.reduced, vectors.shape[1]),
            "adapters": sentences.upper_blocks * recipe.adapters,
            "requests": len(requests),
            "labels": _LABELS,
            "recalls": _RECALLS,
        },
        fingerprints={"sentence_model": sentences.weights.fingerprint},
        objects=Answers().names,
        training=redact(recipe.model_dump()),
    )
    torch.manual_seed(recipe.seed)
    reader = Reader(**info.architecture)
    _choose_basis(reader, functional.normalize(vectors))
    graded = {example.phrase for example in examples if example.kind == "wish"}
    is_graded = torch.tensor([text in graded for text in phrases])
    recalled = _widened(_targets(list(phrases.values())), reader.phrases, is_graded)
    _remember(reader, recalled)
    lessons = Lessons(examples, list(phrases), recalled, list(requests), states, sentences, recipe)
    reader.requests = functional.normalize(asked @ reader.basis)
    reader.requested = torch.tensor([lessons.numbers(*use) for use in requests.values()]).short()
    steps = len(examples) // recipe.batch_size
    return Job(
        ReaderModule(reader, sentences, lessons, recipe, steps),
        Steps(lessons.batch, recipe, steps),
        info,
        torch.float16,
    )


def _states(texts: list[str], sentences: Sentences) -> dict[str, Tensor]:
    def encode(chunk: np.ndarray) -> Arrays:
        return {"states": to_half(sentences.tokens(chunk.tolist()).states)}

    store, states = FeatureStore(sentences.identity, encode), dict[str, Tensor]()
    ordered = sorted(set(texts), key=lambda text: (len(sentences.tokenizer.encode(text)), text))
    for start in tqdm(range(0, len(ordered), _CHUNK), "sentences", delay=3, mininterval=5):
        chunk = ordered[start : start + _CHUNK]
        rows = torch.from_numpy(store[store.add(np.array(chunk))]["states"])
        states |= {text: row[row.any(dim=1)] for text, row in zip(chunk, rows, strict=True)}
    return states


@torch.no_grad()
def _choose_basis(reader: Reader, vectors: Tensor) -> None:
    """Keep the phrases in their main directions."""
    strengths, directions = torch.linalg.eigh(vectors.T @ vectors)
    count = reader.basis.shape[1]
    # Damping the strongest takes out what all wishes share.
    reader.basis = (
        directions[:, -count:] * (strengths[-count:] / strengths[-count:].mean()) ** -0.25
    )
    reader.phrases = functional.normalize(vectors @ reader.basis)


@cache
def _answer_numbers() -> dict[str, int]:
    return {name: index for index, name in enumerate(Answers().names)}


def _targets(answers: list[Worths]) -> Tensor:
    """A row for each, which sums to 1 unless it has none."""
    targets = np.zeros((len(answers), len(_answer_numbers())), np.float32)
    for row, worths in zip(targets, answers, strict=True):
        row[[_answer_numbers()[name] for name in worths]] = list(worths.values())
    return functional.normalize(torch.from_numpy(targets), 1)


def _widened(targets: Tensor, phrases: Tensor, is_graded: Tensor) -> Tensor:
    """A purpose or a crowd's use lists only its own object. It takes on the alternatives of the
    graded wishes that are like it and share that object."""
    loose, graded = targets[~is_graded], targets[is_graded]
    alike = (15 * phrases[~is_graded] @ phrases[is_graded].T).exp() * (loose @ graded.T)
    wider = loose + 2 * functional.normalize(alike @ graded, 1)
    return targets.index_put((~is_graded,), functional.normalize(wider, 1))


@torch.no_grad()
def _remember(reader: Reader, targets: Tensor) -> None:
    """Keep each phrase's answers, and start each answer at its phrases' mean."""
    shares, labels = targets.topk(_LABELS)
    reader.shares, reader.labels = shares, labels.short()
    reader.answers.weight.copy_(functional.normalize(targets.T @ reader.phrases))
    reader.answers.bias.zero_()


@dataclass
class Batch:
    states: Tensor
    mentioned: Tensor
    hidden: Tensor
    roles: Tensor  # -100 where there is none to learn, here and in `use`
    intent: Tensor
    answers: Tensor  # each row sums to the trust in it
    uses: Tensor  # (batch, uses, text width)
    use: Tensor
    object: Tensor  # whose uses those are
    request: Tensor  # the sentence's own, which it must not recall; or -1


class Lessons:
    def __init__(
        self,
        examples: list[Example],
        phrases: list[str],
        recalled: Tensor,  # the answers to each phrase
        requests: list[str],
        states: dict[str, Tensor],
        sentences: Sentences,
        recipe: ReasonerRecipe,
    ) -> None:
        self.states, self.size = states, recipe.batch_size // recipe.devices
        self.examples = sorted(examples, key=lambda example: len(states[example.text]))
        self.phrases = {text: index for index, text in enumerate(phrases)}
        self.recalled = recalled
        self.requests = {text: index for index, text in enumerate(requests)}
        self.roles = [self._roles(example, sentences) for example in self.examples]
        self.mentioned = [Answers().mentioned(example.text) for example in self.examples]
        sentences([str(use) for entry in vocabulary.entries() for use in entry.uses])  # in batches
        self.uses = {
            entry.name: (entry.uses, torch.from_numpy(sentences([str(use) for use in entry.uses])))
            for entry in vocabulary.entries()
        }

    def numbers(self, name: str, use: Use) -> tuple[int, int]:
        return _answer_numbers()[name], self.uses[name][0].index(use)

    def batch(self, rng: np.random.Generator) -> Batch:
        count = len(self.examples)  # those of a batch are about as long, which saves padding
        drawn = (rng.integers(count) + rng.integers(max(count // 6, 1), size=self.size)) % count
        examples = [self.examples[index] for index in drawn]
        hidden = torch.zeros(self.size, len(self.phrases), dtype=torch.bool)
        targets = _targets([example.answers for example in examples])
        for row, example in enumerate(examples):
            if example.phrase in self.phrases:
                hidden[row, self.phrases[example.phrase]] = True
                if example.kind != "wish":  # whose own answers leave out what it refuses
                    targets[row] = self.recalled[self.phrases[example.phrase]]
        uses = [self.uses[example.use[0] if example.use else "cup"] for example in examples]
        numbers = torch.tensor([self.numbers(*e.use) if e.use else (-1, -100) for e in examples])
        # A crowd's use may be one step or many, so it says nothing of the intent.
        intents = [-100 if e.kind == "uses" else INTENTS.index(e.intent) for e in examples]
        return Batch(
            pad_sequence([self.states[example.text] for example in examples], True).float(),
            torch.stack([self.mentioned[index] for index in drawn]),
            hidden,
            pad_sequence([self.roles[index] for index in drawn], True, -100),
            torch.tensor(intents),
            targets * torch.tensor([[_TRUST.get(example.kind, 0)] for example in examples]),
            pad_sequence([vectors for _, vectors in uses], True),
            numbers[:, 1],
            numbers[:, 0],
            torch.tensor([self.requests.get(unmarked(e.shape), -1) for e in examples]),
        )

    def _roles(self, example: Example, sentences: Sentences) -> Tensor:
        roles, spans = example.roles, sentences.tokenizer.encode(example.text).offsets
        # Purposes and crowd's uses have nouns that nobody marked.
        is_partial = example.kind == "uses" or (example.kind == "template" and bool(example.phrase))
        first = example.text.find(example.phrase) if is_partial else -1
        unknown = range(first, first + len(example.phrase)) if first >= 0 else ()
        return torch.tensor(
            [ROLES.index(roles[a]) if b > a and a not in unknown else -100 for a, b in spans]
        )


class ReaderModule(Annealed):
    def __init__(
        self,
        head: Reader,
        sentences: Sentences,
        lessons: Lessons,
        recipe: ReasonerRecipe,
        steps: int,
    ) -> None:
        super().__init__(recipe, steps, weight_decay=0.05)
        self.head, self.sentences, self.lessons = head, sentences, lessons

    def on_fit_end(self) -> None:
        """Not `on_train_end`, which a run that resumes after its last epoch skips."""
        self.head.to(self.sentences.hardware.device)
        self.reread()  # doing so after every epoch gains nothing
        self.head.temper()
        self.head.pack()

    @torch.no_grad()
    def reread(self) -> None:
        """Encode what it remembers as it now encodes an instruction."""
        head, states = self.head.eval(), self.lessons.states
        memories = ((head.phrases, self.lessons.phrases), (head.requests, self.lessons.requests))
        for kind, (keys, rows) in enumerate(memories):
            texts = sorted(rows, key=lambda text: len(states[text]))
            for start in range(0, len(texts), _CHUNK):
                chunk = texts[start : start + _CHUNK]
                frozen = pad_sequence([states[text] for text in chunk], True).to(keys)
                found = head.keys(self.sentences.adapted(frozen, head.adapters))[kind]
                keys[[rows[text] for text in chunk]] = found.to(keys)

    def training_step(self, batch: Batch) -> Tensor:
        states = self.sentences.adapted(batch.states, self.head.adapters)
        found, objects = self.head(states, batch.mentioned, batch.hidden), len(vocabulary.entries())
        uses = self.head.score_uses(found, batch.object, batch.uses, batch.request)
        uses = uses.masked_fill(~batch.uses.any(dim=2), -1e4)
        ranked = torch.cat(
            [part.log_softmax(dim=1) for part in found.answers.tensor_split([objects], 1)], 1
        )
        losses = {
            "roles": 3 * functional.cross_entropy(found.roles.mT, batch.roles),
            "intent": functional.cross_entropy(found.intent, batch.intent, label_smoothing=0.02),
            "answers": -(ranked * batch.answers).sum(dim=1).mean(),
            "use": 0.5 * functional.cross_entropy(uses, batch.use, reduction="none").mean(),
        }
        loss = torch.stack(list(losses.values())).sum()
        self.log_dict({"loss": loss, **losses}, **EPOCH_MEANS)
        return loss


def validate(weights: Path, recipe: ReasonerRecipe, held: list[Example]) -> pd.DataFrame:
    """Of held-out sentences: where the right object ranks, or whether the right task does."""
    reader = TrainedReader(Checkpoint(weights), Sentences(recipe.sentence_model))
    reasoner, rows = TrainedReasoner(reader, k=3, least_useful=0), []
    for example in (example for example in held if example.answers):
        plan = reasoner(example.text)
        ranked = [reader(example.text).task.name] if example.kind == "task" else plan.objects
        if example.kind == "uses":  # which may be read as a task too
            ranked = list(reader(example.text).objects)
        hits = [name in example.answers for name in ranked[:3]]
        labels = {"photo": digest(example.shape)[:16], "kind": f"{example.kind}: {example.intent}"}
        rows.append(labels | {"first": any(hits[:1]), "in_three": any(hits)})
    return pd.DataFrame(rows)
