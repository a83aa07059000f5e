"""What the grounder's training asks of each view, and the right answers."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from afford_lib.datasets.outlines import Names
from afford_lib.encoders.eyes import Eyes, Seen
from afford_lib.grounding.decoder import ObjectDecoder, match_rivals
from afford_lib.grounding.probe import Probe
from afford_lib.reasoning import vocabulary
from afford_lib.training.corpus import is_held
from afford_lib.training.meanings import meaning_of
from afford_lib.training.probes import fit_probes
from afford_lib.training.recipes import GrounderRecipe
from afford_lib.training.views import View, Views, mirrored

_BACKGROUNDS = Path(__file__).with_name("backgrounds.txt").read_text(encoding="utf-8")
_SHARES = {"rooms": 0.72, "doors": 0.08, "parts": 0.12, "mosaics": 0.08}  # of the steps
_PRESENT, _LOOK_ALIKE, _UNRELATED = 7, 2, 1  # names asked of one view
_NEAR_NAMES = 4  # a name's closest ones may mean the same thing, so they are no negatives
_HIDDEN = 0.35  # of the questions get nothing from the probe, as a new name does


@dataclass
class Question:
    """Some names, asked of one view."""

    seen: Seen
    rivals: Tensor
    probe: Probe | None  # in place of the decoder's own
    texts: Tensor
    hidden: Tensor  # for each: whether the probe is to say nothing
    answers: Tensor  # (names, 1 + objects): 1, 0, or -1 where it is not known
    objects: Tensor  # (h, w): an index into `answers`
    classes: Tensor | None  # of each object, if they are outlined one by one


class Questions:
    def __init__(self, views: Views, eyes: Eyes, recipe: GrounderRecipe) -> None:
        self.views, self.recipe, self.hardware = views, recipe, eyes.dino.hardware
        counts = Counter(names for view in views.all for names in set(view.names) if names)
        # Classes that are kept from training show how new names fare.
        held = {names for names in counts if is_held(names[0], recipe.held_out)}
        self.counts = {names: count for names, count in counts.items() if names not in held}
        others = [*(entry.name for entry in vocabulary.entries()), *_BACKGROUNDS.splitlines()]
        common = (n for c in counts if counts[c] > 2 for n in (c[0], meaning_of(c).sure[0]))
        self.rivals = list(dict.fromkeys([*others, *common]))
        own = (name for names in counts for name in meaning_of(names).sure)
        self.names = list(dict.fromkeys([*self.rivals, *own]))
        self.vectors = torch.from_numpy(eyes.siglip.names(self.names))
        self.index = {name: number for number, name in enumerate(self.names)}
        self.forbidden = {name for names in held for name in (*names, *meaning_of(names).sure)}
        self.kinship = {names: self._kinship(names) for names in counts}
        outlined = list(dict.fromkeys(view.photo for view in views.all if view.is_complete))
        count = int(recipe.calibration_share * len(outlined))
        apart = {outlined[i] for i in np.random.default_rng(0).permutation(len(outlined))[:count]}
        self.taught = taught = [view for view in views.all if view.photo not in apart]
        shown = {(view.photo, names) for view in taught if view.photo for names in _shown(view)}
        photos = Counter(names for _, names in shown if names in self.counts)
        self.probed = {n: photos[n] for n in sorted(photos) if photos[n] >= recipe.probed_from}
        self.probes: dict[Path | None, Probe] = {}
        self.pools = {kind: [view for view in taught if view.kind == kind] for kind in _SHARES}
        # The decoder is surer of its training photos than it will be of others.
        self.for_scores = [view for view in views.all if view.photo in apart] or taught[:100]
        self._matches: dict[str, tuple[Tensor, np.ndarray]] = {}

    def prepare(self, decoder: ObjectDecoder) -> None:
        some = self.views.all[:: -(-len(self.views.all) // 200)]
        patches = [self.views.seen(view).vectors.mean(dim=(0, 1)) for view in some]
        decoder.typical_patch = torch.stack(patches).mean(dim=0)
        decoder.rivals = self.vectors[: len(self.rivals)].clone()
        self._rivals = decoder.rivals
        if self.probed:
            classes = list(self.probed)
            decoder.probe, self.probes = fit_probes(self.views, self.taught, classes, self.hardware)
            decoder.examples = torch.tensor(list(self.probed.values())).float()
            decoder.kinds = torch.from_numpy(np.stack([self._halves(n) for n in classes], axis=1))

    def batch(self, rng: np.random.Generator) -> list[Question]:
        kinds = [kind for kind in _SHARES if self.pools[kind]]
        shares = np.array([_SHARES[kind] for kind in kinds])
        count = self.recipe.batch_size // self.recipe.devices
        pools = (self.pools[kind] for kind in rng.choice(kinds, count, p=shares / shares.sum()))
        return [self.ask(pool[rng.integers(len(pool))], rng) for pool in pools]

    def ask(self, view: View, rng: np.random.Generator, absent: int = 1) -> Question:
        seen, objects = self.views.seen(view), torch.from_numpy(view.objects).long()
        if view.key not in self._matches:
            facts, best = match_rivals(seen, self._rivals)
            self._matches[view.key] = facts, best.topk(min(40, len(best))).indices.numpy()
        rivals, look_alikes = self._matches[view.key]
        present = [names for names in _shown(view) if names in self.counts]
        rarity = np.array([self.counts[names] ** -0.5 for names in present])
        count = min(_PRESENT, len(present))
        drawn: Any = rng.choice(len(present), count, False, rarity / rarity.sum()) if count else []
        sure = (meaning_of(present[i]).sure for i in drawn)
        asked = [self.index[rng.choice(own) if rng.random() < 0.5 else own[0]] for own in sure]
        negatives = [
            *rng.choice(look_alikes, absent * _LOOK_ALIKE),
            *rng.choice(len(self.rivals), absent * _UNRELATED),
        ]
        asked += [n for n in negatives if self.names[n] not in self.forbidden] or negatives[-1:]
        unknown, nothing = np.full(len(self.names), -1, np.int8), np.zeros(len(self.names), np.int8)
        answers = [unknown, *(self.kinship.get(names, nothing) for names in view.names)]
        if rng.random() < 0.5:
            seen, objects = mirrored(seen, objects)
            rivals = rivals.unflatten(1, seen.tokens.shape[:2]).flip(2).flatten(1)
        classes = torch.tensor([-1, *map(view.names.index, view.names)])
        return Question(
            seen,
            rivals,
            self.probes.get(view.photo),
            self.vectors[asked],
            # Every probe has seen some of a mosaic's photos.
            torch.tensor(rng.random(len(asked)) < (_HIDDEN if view.photo else 1)),
            torch.tensor(np.stack([row[asked] for row in answers], axis=1)).float(),
            objects,
            classes if view.is_complete else None,
        )

    def _kinship(self, names: Names) -> np.ndarray:
        """For each name that can be asked: 1 if this class is one, -1 if it may be, or else 0."""
        kinship, meaning = np.zeros(len(self.names), np.int8), meaning_of(names)
        closeness = self.vectors[[self.index[name] for name in meaning.sure]] @ self.vectors.T
        kinship[closeness.topk(min(1 + _NEAR_NAMES, len(self.names))).indices.flatten()] = -1
        endings = tuple(f" {name}" for name in names)
        for number, other in enumerate(self.names):
            if other in meaning.sure or names[0].endswith(f" {other}"):
                kinship[number] = 1  # a coffee table is a table
            elif other in (*names, *meaning.loose) or other.endswith(endings):
                kinship[number] = -1
        return kinship

    def _halves(self, names: Names) -> np.ndarray:
        """For each rival: 2 if this class is one, and 1 if it may pass for one."""
        is_loose = np.isin(self.rivals, meaning_of(names).loose)
        halves = np.where(self.kinship[names][: len(self.rivals)] == 1, 2, is_loose)
        return (halves * ~np.isin(self.rivals, [*self.forbidden])).astype(np.int8)


def _shown(view: View) -> list[Names]:
    return list(dict.fromkeys(view.names[i - 1] for i in np.unique(view.objects) if i))
