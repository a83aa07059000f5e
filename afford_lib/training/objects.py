"""Training the grounder's decoder on outlined objects."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor
from torch.nn import functional

from afford_lib.datasets.outlines import Source
from afford_lib.datasets.samples import photo_hashes
from afford_lib.encoders.eyes import BLOCKS
from afford_lib.grounding import instances
from afford_lib.grounding.decoder import ObjectDecoder, Reading
from afford_lib.storage.checkpoints import Checkpoint, CheckpointInfo
from afford_lib.storage.privacy import redact
from afford_lib.training.fitting import EPOCH_MEANS, Job
from afford_lib.training.questions import Question, Questions
from afford_lib.training.recipes import GrounderRecipe
from afford_lib.training.schedule import Annealed, Steps
from afford_lib.training.views import Views, by_cell, draw_cells, eyes_for


def build(sources: Sequence[Source], recipe: GrounderRecipe) -> Job:
    eyes = eyes_for(recipe)
    base = Checkpoint(recipe.start_path, ["objects"]) if recipe.start_path else None
    if base:
        base.check_frozen(backbone=eyes.dino.weights, clip=eyes.siglip.weights)
    questions = Questions(Views(sources, eyes, recipe.crops), eyes, recipe)
    sizes = {
        "token_width": len(BLOCKS) * eyes.dino.config["hidden_size"],
        "text_width": questions.vectors.shape[1],
        "width": recipe.width,
        "counting": recipe.counting,
    }
    objects = {names[0] for names in questions.counts}.union(base.info.objects if base else ())
    hashes = photo_hashes(source.photo for source in sources)
    info = CheckpointInfo(
        kind="objects",
        architecture=(base.info.architecture if base else sizes)
        | {"rivals": len(questions.rivals), "classes": len(questions.probed)}
        | {"facts": instances.REGION_FACTS},
        beta=recipe.beta,
        backbone=redact(recipe.backbone),
        fingerprints=eyes.fingerprints(),
        objects=tuple(sorted(objects)),
        photo_hashes=tuple(dict.fromkeys((*(base.info.photo_hashes if base else ()), *hashes))),
        training=redact(recipe.model_dump()),
    )
    torch.manual_seed(recipe.seed)
    decoder = ObjectDecoder(**info.architecture)
    questions.prepare(decoder)
    if base:
        decoder.take_over(base.build(ObjectDecoder))
    steps = -(-len(sources) // recipe.batch_size)
    module = DecoderModule(decoder, questions, recipe, steps)
    return Job(module, Steps(questions.batch, recipe, steps), info, torch.float16)


class DecoderModule(Annealed):
    def __init__(
        self, head: ObjectDecoder, questions: Questions, recipe: GrounderRecipe, steps: int
    ) -> None:
        super().__init__(recipe, steps, weight_decay=0.05)
        self.head, self.questions = head, questions

    def training_step(self, batch: list[Question]) -> Tensor:
        masks, objects = [], []
        for question in batch:
            reading, logits = self._answer(question)
            masks.append(mask_loss(logits, question.answers[:, question.objects]))
            objects.append(instance_loss(reading, question))
        losses = {"masks": torch.stack(masks).mean(), "instances": torch.stack(objects).mean()}
        loss = losses["masks"] + 0.5 * losses["instances"]
        self.log_dict({"loss": loss, **losses}, **EPOCH_MEANS)
        return loss

    @torch.no_grad()
    def on_fit_end(self) -> None:
        """Fit the regions' scores to how often such a region lies mostly on the named object."""
        for network in (self.head, *self.questions.probes.values()):
            network.eval().cpu()
        rng, facts, outcomes = np.random.default_rng(0), [], []
        for view in 3 * self.questions.for_scores:
            question = self.questions.ask(view, rng, absent=3)  # as most of a plan's objects are
            reading, logits = self._answer(question)
            truths = question.answers[:, question.objects].numpy()
            probed = self.head.probed(reading, question.texts, question.hidden)
            for text, own, match, truth in zip(question.texts, logits, probed, truths, strict=True):
                for mask in instances.split(reading, own):
                    if (truth[mask] >= 0).mean() > 0.5:
                        facts.append(instances.region_facts(reading, text, own, match, mask))
                        outcomes.append(truth[mask & (truth >= 0)].mean() > 0.5)
        # Fitted apart and then mixed. Together the decoder's logit takes all the weight, and it is
        # less sound than SigLIP's match on names that the training photos lack.
        for columns, share in (([0, 1, 2], 0.4), ([0, 1, 3, 4, 5], 0.6)) if facts else ():
            weights = _logistic(np.array(facts)[:, columns], np.array(outcomes))
            self.head.calibration[columns] += share * torch.tensor(weights).float()

    def _answer(self, question: Question) -> tuple[Reading, Tensor]:
        reading = self.head.read(question.seen, question.rivals, question.probe)
        logits = self.head(reading, question.texts, question.hidden)
        return reading, self.head.enlarge(reading, logits)


def mask_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Both are (names, h, w); `truth` is -1 where it is not known."""
    is_wanted, is_known = (truth.flatten(1) > 0).float(), (truth.flatten(1) >= 0).float()
    logits, is_present = logits.flatten(1), is_wanted.amax(dim=1)
    pixels = functional.binary_cross_entropy_with_logits(
        logits, is_wanted, is_known, reduction="none"
    )
    chances = logits.sigmoid() * is_known
    dice = 1 - 2 * (chances * is_wanted).sum(1) / ((chances + is_wanted).sum(1) + 1)
    # The object must outweigh the rest, however few pixels it has; an absent one, a few hundred.
    right, wrong = (
        (logits - 30 * (1 - where)).logsumexp(dim=1) for where in (is_wanted, is_known - is_wanted)
    )
    peak = functional.softplus(wrong - torch.where(is_present > 0, right, 5.5))
    return (6 * pixels.mean(dim=1) + dice * is_present + 0.2 * peak).mean()


def instance_loss(reading: Reading, question: Question) -> Tensor:
    """Whether two cells belong to one object, with pairs of one class counting most."""
    objects = by_cell(question.objects)
    if question.classes is None or not objects.any():
        return 0 * reading.instances.sum()
    cells = draw_cells(objects, 256, evenness=0.6, may_repeat=True)
    objects, classes = objects[cells], question.classes[objects[cells]]
    is_same, is_akin = objects[:, None] == objects, classes[:, None] == classes
    logits = ObjectDecoder.same_object(reading.instances[cells])
    losses = functional.binary_cross_entropy_with_logits(logits, is_same.float(), reduction="none")
    weights = 0.02 + is_akin * (cells[:, None] != cells) * (1 + 0.5 * ~is_same)
    return (losses * weights).sum() / weights.sum()


def _logistic(facts: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    def loss(weights: np.ndarray) -> float:
        return -special.log_expit((2 * outcomes - 1) * (facts @ weights)).sum() + weights @ weights

    return optimize.minimize(loss, np.zeros(facts.shape[1])).x
