"""Training the text-conditioned head on masks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader
from tqdm import tqdm

from afford_lib.datasets.samples import Dataset, Sample, photo_hashes
from afford_lib.encoders.dino import LAST_BLOCKS, Dino
from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.sentences import Sentences
from afford_lib.errors import InputError
from afford_lib.localization.text_head import SIDE, UPSCALE, WIDTH, TextHead, encode_steps
from afford_lib.reasoning import vocabulary
from afford_lib.reasoning.local import LocalReasoner
from afford_lib.records import SubAction
from afford_lib.storage.checkpoints import CheckpointInfo, load_checkpoint
from afford_lib.storage.files import digest
from afford_lib.storage.images import load_photo
from afford_lib.storage.privacy import redact
from afford_lib.training.fitting import EPOCH_MEANS, Job
from afford_lib.training.recipes import HeadRecipe
from afford_lib.training.views import View, views_of

_LARGE_VIEWS = 0.35  # share of the batches
_DISTRACTED = 0.6  # share of the small batches that get another object pasted alongside
_TEXT_DROPOUT = (0.15, 0.3, 0.15, 0.15)  # action, object, part, wording
_CHANNEL_DROPOUT = 0.2
Batch = tuple[Tensor, Tensor, Tensor]  # tokens, texts, target


@dataclass(frozen=True, eq=False)
class Item:
    """One view of one sample."""

    sample: Sample
    view: View
    key: str  # of its pixels
    target: Tensor
    steps: list[SubAction]  # the ways of asking for it


def build(dataset: Dataset, recipe: HeadRecipe) -> Job:
    dino = Dino(recipe.backbone, Hardware.choose(recipe.device, recipe.precision))
    sentences = Sentences(recipe.sentence_model)
    frozen = {"backbone": dino.weights.fingerprint, "sentence_model": sentences.weights.fingerprint}
    architecture = {
        "token_width": len(LAST_BLOCKS) * dino.config["hidden_size"],
        "text_width": sentences(["handle"]).shape[1],
        "width": WIDTH,
        "members": recipe.members,
    }
    torch.manual_seed(recipe.seed)
    head = TextHead(**architecture)
    objects = {name for sample in dataset for name in sample.objects}
    hashes = photo_hashes(sample.image for sample in dataset)
    if recipe.start_path:
        state, base = load_checkpoint(recipe.start_path)
        if (base.architecture, base.fingerprints) != (architecture, frozen):
            raise InputError(
                f"start_from={recipe.start_from!r} is not a text head with these members, "
                "this backbone and this sentence model."
            )
        head.load_state_dict(state)
        objects, hashes = objects | set(base.objects), (*base.photo_hashes, *hashes)
    data = HeadData(dataset, recipe, dino, sentences)
    info = CheckpointInfo(
        kind="text",
        architecture=architecture,
        beta=recipe.beta,
        side=SIDE,
        backbone=redact(recipe.backbone),
        fingerprints=frozen,
        objects=tuple(sorted(objects)),
        photo_hashes=hashes,
        training=redact(recipe.model_dump()),
    )
    return Job(HeadModule(head, recipe, data.steps_per_epoch), data, info, torch.float16)


def ways_of_asking(sample: Sample, reasoner: LocalReasoner) -> list[SubAction]:
    """The reasoner's own output, mistakes included, so that the head learns how far to trust it."""
    name = sample.objects[0] if sample.objects else None
    steps = []
    for wording in (sample.instruction, sample.instruction, *sample.wordings):
        planned = reasoner(wording).sub_actions
        entry = name and vocabulary.find_head(name)
        same = [
            s
            for s in planned
            if s.object == name or (entry and vocabulary.find_head(s.object) == entry)
        ]
        fallback = SubAction(sample.action or "use", name or "object", sample.part, wording)
        steps.append(next(iter(same if name else planned), fallback))
    if name and sample.part:
        steps += [SubAction(sample.action or "use", name, sample.part)] * 2
    return steps


class HeadData(lightning.LightningDataModule):
    def __init__(
        self, dataset: Dataset, recipe: HeadRecipe, dino: Dino, sentences: Sentences
    ) -> None:
        super().__init__()
        self.recipe, self.dino, self.sentences = recipe, dino, sentences
        reasoner = LocalReasoner(sentences, k=8)
        samples = tqdm(dataset, "features", delay=3, mininterval=5)
        items = [item for sample in samples for item in self._items(sample, reasoner)]
        if not items:
            raise InputError(
                f"Every mask of {dataset.name} is empty, so there is nothing to learn."
            )
        self.pools = [
            [i for i in items if (i.view.side == SIDE) == large] for large in (False, True)
        ]
        counts = Counter(sample.part for sample in dataset)  # rare parts are drawn a little more
        weights = [np.array([counts[i.sample.part] ** -0.25 for i in pool]) for pool in self.pools]
        self.chances = [w / w.sum() for w in weights]
        self.steps_per_epoch = -(-len(dataset) // recipe.batch_size)

    def train_dataloader(self) -> DataLoader:
        steps: Any = range(self.steps_per_epoch * self.recipe.devices)
        return DataLoader(steps, batch_size=None, collate_fn=self._batches)

    def _items(self, sample: Sample, reasoner: LocalReasoner) -> Iterator[Item]:
        photo, truth = load_photo(sample.image), sample.truth()
        steps = ways_of_asking(sample, reasoner)
        for view in views_of(photo):
            if (visible := view.cut(truth)).sum() > 0.3 * truth.sum():
                pixels = view.pixels(photo)
                rows = len(self.dino.cached(pixels, self.recipe.beta, "tokens"))
                target = functional.adaptive_avg_pool2d(
                    torch.tensor(visible)[None], UPSCALE * rows
                )[0]
                key = digest(pixels)
                yield Item(sample, view, key, target / target.sum(), steps)

    def _tokens(self, items: list[Item]) -> Tensor:
        def read(item: Item) -> np.ndarray:
            def pixels() -> np.ndarray:
                return item.view.pixels(load_photo(item.sample.image))

            return self.dino.cached_later(item.key, pixels, self.recipe.beta, "tokens")

        return torch.from_numpy(np.stack([read(item) for item in items]))

    def _batches(self, step: Any) -> list[Batch]:
        """A batch of its own for each member, since members that differ average better."""
        epoch = self.trainer.current_epoch if self.trainer else 0
        rng = np.random.default_rng((self.recipe.seed, epoch, step))
        return [self._batch(rng) for _ in range(self.recipe.members)]

    def _batch(self, rng: np.random.Generator) -> Batch:
        is_large = int(rng.random() < _LARGE_VIEWS)
        pool, size = self.pools[is_large], self.recipe.batch_size // self.recipe.devices
        items = [pool[i] for i in rng.choice(len(pool), size, p=self.chances[is_large])]
        tokens, target = self._tokens(items), torch.stack([item.target for item in items])
        if not is_large and rng.random() < _DISTRACTED:
            # With one object a photo, the head could ignore the text. Beside a second, it cannot.
            others = [_distractor(item, pool, rng) for item in items]
            if all(others):
                tokens = torch.cat([tokens, self._tokens([o for o in others if o])], dim=2)
                target = torch.cat([target, torch.zeros_like(target)], dim=2)
        if rng.random() < 0.5:
            tokens, target = tokens.flip(2), target.flip(2)
        texts = encode_steps([i.steps[rng.integers(len(i.steps))] for i in items], self.sentences)
        kept = rng.random((size, len(_TEXT_DROPOUT))) > _TEXT_DROPOUT
        return tokens, texts * torch.tensor(kept)[..., None], target


def _distractor(item: Item, pool: list[Item], rng: np.random.Generator) -> Item | None:
    for index in rng.integers(len(pool), size=30):
        ours, theirs = item.sample, pool[index].sample
        is_other_part = ours.part is None or ours.part != theirs.part
        if (
            ours.objects
            and theirs.objects
            and is_other_part
            and not {*ours.objects} & {*theirs.objects}
        ):
            return pool[index]
    return None


class HeadModule(lightning.LightningModule):
    head: TextHead

    def __init__(self, head: TextHead, recipe: HeadRecipe, steps_per_epoch: int) -> None:
        super().__init__()
        self.head, self.recipe, self.total_steps = head, recipe, recipe.epochs * steps_per_epoch

    def training_step(self, batches: list[Batch]) -> Tensor:
        losses = []
        for member, (tokens, texts, target) in zip(self.head.members, batches, strict=True):
            kept = functional.dropout(torch.ones_like(tokens[:, :1, :1]).float(), _CHANNEL_DROPOUT)
            grid = member.get_submodule("project")(tokens * kept)
            losses.append(functional.kl_div(member(grid, texts), target, reduction="batchmean"))
        self.log("loss", torch.stack(losses).mean(), **EPOCH_MEANS)
        return torch.stack(losses).sum()

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        for member in self.head.members:
            torch.nn.utils.clip_grad_norm_(member.parameters(), 1.0)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(
            self.head.parameters(), self.recipe.learning_rate, weight_decay=0.2
        )

        def warm_then_cool(step: int) -> float:
            warm = min(1, (step + 1) / (0.1 * self.total_steps))
            return float(warm * (1 + np.cos(np.pi * step / self.total_steps)) / 2)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, warm_then_cool)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
