"""Training the localizer's head on masks of parts."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from afford_lib.datasets.outlines import Source
from afford_lib.datasets.samples import Sample, photo_hashes
from afford_lib.encoders.eyes import BLOCKS, Eyes, Seen
from afford_lib.encoders.sentences import Sentences
from afford_lib.errors import InputError
from afford_lib.grounding import finder
from afford_lib.grounding.decoder import ObjectDecoder
from afford_lib.localization.part_head import PartHead, Query, encode_steps
from afford_lib.localization.trained import make_query
from afford_lib.pipeline import WorldAfford
from afford_lib.reasoning import vocabulary
from afford_lib.records import SubAction
from afford_lib.storage.checkpoints import Checkpoint, CheckpointInfo, find_checkpoint
from afford_lib.storage.privacy import redact
from afford_lib.training.fitting import EPOCH_MEANS, Job
from afford_lib.training.recipes import HeadRecipe
from afford_lib.training.schedule import Annealed, Steps
from afford_lib.training.views import View, Views, eyes_for, mirrored

_SHARES = {"parts": 0.45, "mosaics": 0.15, "doors": 0.28, "rooms": 0.12}  # of the steps
_TEXT_DROPOUT = (0.15, 0.4, 0.15, 0.2)  # action, object, part, wording


@dataclass(frozen=True)
class PartData:
    sources: Sequence[Source]
    held_out: frozenset[Sample]  # in view, but never asked for
    held_kinds: tuple[str, ...]

    def teaches(self, sample: Sample) -> bool:
        return sample not in self.held_out and not {*sample.objects} & {*self.held_kinds}


@dataclass(frozen=True)
class Item:
    """One part in one view."""

    view: View
    steps: list[SubAction]  # the ways of asking for it
    mask: np.ndarray  # bool: the object, as the grounder finds it
    truth: np.ndarray
    trust: float  # below 1, `truth` is the whole object, and only holds the part somewhere


@dataclass
class Example:
    seen: Seen
    query: Query
    truth: Tensor
    trust: float


def build(data: PartData, recipe: HeadRecipe) -> Job:
    eyes, sentences = eyes_for(recipe), Sentences(recipe.sentence_model)
    frozen = eyes.fingerprints() | {"sentence_model": sentences.weights.fingerprint}
    rivals = torch.from_numpy(eyes.siglip.names(_usual_parts()))
    architecture = {
        "token_width": len(BLOCKS) * eyes.dino.config["hidden_size"],
        "text_width": sentences(["handle"]).shape[1],
        "width": recipe.width,
        "members": recipe.members,
        "blind": recipe.blind,
        "rivals": len(rivals),
        "name_width": rivals.shape[1],
    }
    base = Checkpoint(recipe.start_path) if recipe.start_path else None
    if base and (base.info.kind, base.info.fingerprints) != ("parts", frozen):
        raise InputError(
            f"start_from={recipe.start_from!r} is not a head of format 2 on these models. Start "
            "from 'shipped', with that run's photos among the data."
        )
    examples = Examples(data, recipe, eyes, sentences)
    trained_on = (s.photo for s in data.sources if not s.samples or set(s.samples) - data.held_out)
    objects = {step.object for pool in examples.pools.values() for i in pool for step in i.steps}
    info = CheckpointInfo(
        kind="parts",
        architecture=base.info.architecture if base else architecture,
        beta=recipe.beta,
        backbone=redact(recipe.backbone),
        fingerprints=frozen,
        objects=tuple(sorted(objects.union(base.info.objects if base else ()))),
        photo_hashes=(*(base.info.photo_hashes if base else ()), *photo_hashes(trained_on)),
        training=redact(recipe.model_dump()),
    )
    torch.manual_seed(recipe.seed)
    head = base.build(PartHead).train() if base else PartHead(**architecture)
    head.rivals = head.rivals if base else rivals
    steps = -(-len(data.sources) // recipe.batch_size)
    return Job(
        HeadModule(head, recipe, steps), Steps(examples.batch, recipe, steps), info, torch.float16
    )


def _usual_parts(count: int = 32) -> list[str]:
    owned = (sorted({use.part for use in e.uses if use.part}) for e in vocabulary.entries())
    return [part for part, _ in Counter(p for parts in owned for p in parts).most_common(count)]


class Examples:
    def __init__(
        self, data: PartData, recipe: HeadRecipe, eyes: Eyes, sentences: Sentences
    ) -> None:
        self.recipe, self.eyes, self.sentences = recipe, eyes, sentences
        grounder = Checkpoint(find_checkpoint(recipe.grounder or finder.SHIPPED), ["objects"])
        grounder.check_frozen(backbone=eyes.dino.weights, clip=eyes.siglip.weights)
        self.decoder = grounder.build(ObjectDecoder)
        self.plan = functools.cache(WorldAfford(recipe.settings).plan)
        self.plan("hold the cup")  # so that a misfit shows before the features are made
        self.views, self.data = Views(data.sources, eyes, recipe.crops), data
        self._steps = dict[Sample, list[SubAction]]()
        self.taught = {
            p.sample.part for view in self.views.all for p in view.parts if data.teaches(p.sample)
        }
        self.pools: dict[str, list[Item]] = {}
        for view in tqdm(self.views.all, "objects", delay=3, mininterval=5):
            for item in self._wholes(view) if view.is_complete else self._parts(view):
                self.pools.setdefault(view.kind, []).append(item)
        if not self.pools:
            raise InputError("Every mask is empty, so there is nothing to learn.")
        steps = [step for pool in self.pools.values() for item in pool for step in item.steps]
        encode_steps(list(dict.fromkeys(steps)), sentences)  # in batches, rather than one a step
        self.chances = {kind: _favouring_the_rare(pool) for kind, pool in self.pools.items()}

    def batch(self, rng: np.random.Generator) -> list[Example]:
        shares = np.array([_SHARES[kind] for kind in self.pools])
        count = self.recipe.batch_size // self.recipe.devices
        kinds = rng.choice(list(self.pools), count, p=shares / shares.sum())
        drawn = [self.pools[k][rng.choice(len(self.pools[k]), p=self.chances[k])] for k in kinds]
        return [self._example(item, rng) for item in drawn]

    def _example(self, item: Item, rng: np.random.Generator) -> Example:
        seen, labels = self.views.seen(item.view), torch.tensor(np.stack([item.mask, item.truth]))
        if item.view.kind == "parts" and rng.random() < 0.1:  # as when no grounder has run
            labels[0] = 1
        if rng.random() < 0.5:
            seen, labels = mirrored(seen, labels)
        step = item.steps[rng.integers(len(item.steps))]
        query = make_query(step, labels[0].numpy(), self.eyes, self.sentences)
        kept = rng.random(len(_TEXT_DROPOUT)) > _TEXT_DROPOUT
        query.texts *= torch.tensor(kept if kept[[0, 2, 3]].any() else ~kept)[:, None]
        return Example(seen, query, labels[1].float(), item.trust)

    @torch.no_grad()
    def _parts(self, view: View) -> Iterator[Item]:
        if parts := [part for part in view.parts if self.data.teaches(part.sample)]:
            ways = [self._ways_of_asking(part.sample) for part in parts]
            names = torch.from_numpy(self.eyes.siglip.names([steps[0].object for steps in ways]))
            reading = self.decoder.read(self.views.seen(view))
            found = self.decoder.enlarge(reading, self.decoder(reading, names)).sigmoid().numpy()
            for part, steps, chances in zip(parts, ways, found, strict=True):
                chances = chances * ~np.isnan(part.truth)  # of a mosaic, its own tile is chosen
                yield Item(
                    view, steps, chances > 0.45 * chances.max(), np.nan_to_num(part.truth), 1
                )

    def _wholes(self, view: View) -> Iterator[Item]:
        """These teach it to stay on its object, and to spread out where it knows no part."""
        for names in dict.fromkeys(view.names):
            mask = np.isin(view.objects, [i for i, n in enumerate(view.names, 1) if n == names])
            if (entry := next(filter(None, map(vocabulary.find, names)), None)) and mask.sum() > 48:
                for use in (
                    entry.uses[:2] if {*entry.names}.isdisjoint(self.data.held_kinds) else ()
                ):
                    trust = 0.0 if use.part and use.part in self.taught else 0.25 if use.part else 1
                    yield Item(
                        view,
                        [
                            SubAction(use.action, entry.name, use.part, w)
                            for w in (None, f"I want to {entry.purposes[0]}")
                        ],
                        mask,
                        mask,
                        trust,
                    )

    def _ways_of_asking(self, sample: Sample) -> list[SubAction]:
        """The labels, and the reasoner's own steps, so that the head learns how far to trust it."""
        if sample not in self._steps:
            name, steps = sample.objects[0] if sample.objects else None, []
            for wording in (*[sample.instruction] * 3, *sample.wordings):
                planned = self.plan(wording).sub_actions
                kinds = {name, *vocabulary.kinds(name)} if name else set()
                steps += [step for step in planned if not name or step.object in kinds][:1]
            labelled = SubAction(sample.action or "use", name or "object", sample.part)
            if sample.part or not steps:
                steps = [labelled, replace(labelled, wording=sample.instruction), *steps]
            self._steps[sample] = steps
        return self._steps[sample]


def _favouring_the_rare(pool: list[Item]) -> np.ndarray:
    uses = [(item.steps[0].object, item.steps[0].part) for item in pool]
    counts = Counter(uses)
    weights = np.array([counts[use] ** -0.35 for use in uses])
    return weights / weights.sum()


class HeadModule(Annealed):
    def __init__(self, head: PartHead, recipe: HeadRecipe, steps: int) -> None:
        super().__init__(recipe, steps, weight_decay=0.15)
        self.head = head

    def training_step(self, batch: list[Example]) -> Tensor:
        answers = [(self.head(self.head.prepare(e.seen), e.query), e) for e in batch]
        loss = torch.stack([part_loss(logits, e.truth, e.trust) for logits, e in answers]).mean()
        self.log("loss", loss, **EPOCH_MEANS)
        return loss


def part_loss(logits: Tensor, truth: Tensor, trust: float) -> Tensor:
    """For (members, h, w): the map as a distribution (KL), and as a mask (cross-entropy, Dice)."""
    logits, truth = logits.flatten(1), truth.flatten()
    heat, chances = functional.logsigmoid(logits).log_softmax(dim=1), logits.sigmoid()
    divergence = functional.kl_div(heat, truth / truth.sum(), reduction="none").sum(dim=1)
    pixels = functional.binary_cross_entropy_with_logits(logits, truth.expand_as(logits))
    dice = 1 - 2 * (chances * truth).sum(dim=1) / (chances + truth).sum(dim=1)
    astray = -(heat + truth.clamp(min=1e-9).log()).logsumexp(dim=1)
    return (trust * (divergence + 4 * pixels + dice) + (1 - trust) * astray).mean()
