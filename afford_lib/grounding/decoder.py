"""The grounder's network. It is told only how well each cell matches a name, never which name:
by SigLIP, and for the classes that training showed often, by the probe too."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from afford_lib.encoders.blocks import Block, Projection, look_alike
from afford_lib.encoders.eyes import BLOCKS, Seen
from afford_lib.encoders.siglip import SHARPNESS
from afford_lib.encoders.upsampling import Upsampler, enlarge_cells, to_image
from afford_lib.grounding.probe import Probe

_COSTS, _PROBE_COSTS = 12, 5
_SAME_NAME = 0.96  # from this cosine up, a name is taken for a rival's synonym
_SCENE_WIDTH = 64
_EMBEDDING = 16


@dataclass(frozen=True)
class Reading:
    """All that needs no name, and so is computed once a photo."""

    vectors: Tensor  # (cells, text width)
    unit_tokens: Tensor  # (cells, width)
    affinity: Tensor  # (cells, cells)
    rivals: Tensor  # (5, cells): how well other names match
    context: Tensor  # (rows, columns, width)
    instances: Tensor  # (cells, 2 + embedding + 1): see `same_object`
    weights: Tensor  # the upsampler's
    classes: Tensor | None = None  # `Probe.chances`


def match_rivals(
    seen: Seen, rivals: Tensor, affinity: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """How well other names match each cell, (5, cells), and each name's best log-odds."""
    affinity = look_alike(seen.tokens, len(BLOCKS))[1] if affinity is None else affinity
    raw = SHARPNESS * seen.vectors.flatten(0, 1) @ rivals.T
    smooth = affinity @ raw
    total = smooth.logsumexp(dim=1)
    facts = [raw.logsumexp(dim=1), total, smooth.amax(dim=1), smooth.mean(dim=1), smooth.std(dim=1)]
    return torch.stack(facts), (smooth - total[:, None]).amax(dim=0)


class ObjectDecoder(nn.Module):
    rivals: Tensor
    typical_patch: Tensor
    calibration: Tensor
    kinds: Tensor  # (rivals, classes): in halves, how far each of the probe's classes is that
    examples: Tensor  # of each of those classes, in photos

    def __init__(
        self,
        token_width: int,
        text_width: int,
        rivals: int,
        width: int,
        counting: int = 0,
        classes: int = 0,
        facts: int = 5,
    ) -> None:
        """`counting` blocks serve only to tell objects apart, and also judge their size. A score
        weighs the first `facts` of `instances.region_facts`."""
        super().__init__()
        self.register_buffer("rivals", torch.zeros(rivals, text_width))
        self.register_buffer("typical_patch", torch.zeros(text_width))
        self.register_buffer("calibration", torch.zeros(facts))
        self.probe = Probe(token_width + text_width, classes) if classes else None
        if classes:
            self.register_buffer("kinds", torch.zeros(rivals, classes, dtype=torch.int8))
            self.register_buffer("examples", torch.zeros(classes))
        self.project = Projection(token_width, _SCENE_WIDTH, dropped=0.15)
        self.scene = nn.ModuleList(Block(_SCENE_WIDTH) for _ in range(2))
        self.counting = nn.ModuleList(Block(_SCENE_WIDTH) for _ in range(counting))
        self.embed = nn.Linear(_SCENE_WIDTH, 2 + _EMBEDDING + bool(counting))
        self.to_context = nn.Linear(_SCENE_WIDTH, width)
        self.upsampler = Upsampler(_SCENE_WIDTH)
        self.from_costs = nn.Sequential(
            nn.Linear(_COSTS + _PROBE_COSTS * bool(classes), width),
            nn.ReLU(),
            nn.Linear(width, width),
        )
        self.blocks = nn.ModuleList(Block(width, shared=8) for _ in range(3))
        self.read_out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1))

    @torch.no_grad()
    def take_over(self, other: "ObjectDecoder") -> None:
        """Start from its weights. The rivals and the probe stay ours, as they come of the data."""
        self.typical_patch = other.typical_patch
        theirs = dict(other.named_parameters())
        for name, weights in self.named_parameters():
            if not name.startswith("probe."):  # only the costs' layer can differ, by the probe's
                missing = weights.shape[-1] - theirs[name].shape[-1]
                weights.copy_(functional.pad(theirs[name], (0, missing)))

    def read(self, seen: Seen, rivals: Tensor | None = None, probe: Probe | None = None) -> Reading:
        """Training gives an earlier reading's `rivals`, and a `probe` that never saw the photo."""
        vectors, (unit, affinity) = seen.vectors.flatten(0, 1), look_alike(seen.tokens, len(BLOCKS))
        scene = self.project(seen.tokens)[None]
        for block in self.scene:
            scene = block(scene, affinity)
        scene = functional.layer_norm(scene, scene.shape[3:])
        return Reading(
            vectors,
            unit,
            affinity,
            match_rivals(seen, self.rivals, affinity)[0] if rivals is None else rivals,
            self.to_context(scene[0]) / 2,
            self._instances(scene, affinity),
            self.upsampler(scene[0], seen.pixels)[0],
            (probe or self.probe).chances(seen, affinity) if self.probe else None,
        )

    def forward(self, reading: Reading, texts: Tensor, hidden: Tensor | None = None) -> Tensor:
        """Logits (names, rows, columns) that a cell shows each of `texts`, (names, text width).

        `hidden` marks those of which the probe is to say nothing, as of a name that is new.
        """
        costs = self._costs(reading, texts)
        if reading.classes is not None:
            costs = torch.cat([costs, self._probe_costs(reading.classes, texts, hidden)], dim=2)
        costs = costs.unflatten(1, reading.context.shape[:2])
        grid = self.from_costs(costs) + reading.context
        for block in self.blocks:
            grid = block(grid, reading.affinity)
        return 2 * self.read_out(grid)[..., 0] + costs[..., 3] - 4  # it starts from the plain match

    def probed(self, reading: Reading, texts: Tensor, hidden: Tensor | None = None) -> Tensor:
        """(names, cells): the probe's own match, which is 0 for a name that it does not know."""
        if reading.classes is None:
            return texts.new_zeros(len(texts), len(reading.vectors))
        return self._probe_costs(reading.classes, texts, hidden)[..., 1]

    def log_odds(self, facts: np.ndarray) -> float:
        """That a region lies mostly on its object, from `instances.region_facts`."""
        return facts[: len(self.calibration)] @ self.calibration.cpu().numpy()

    @staticmethod
    def enlarge(reading: Reading, maps: Tensor) -> Tensor:
        """(maps, rows, columns) to four times the size."""
        return to_image(enlarge_cells(reading.weights, maps.permute(1, 2, 0)), maps.shape[1:])

    @staticmethod
    def same_object(instances: Tensor) -> Tensor:
        """Logits (cells, cells) that two cells belong to one object.

        Each gives its object's centre, an embedding, and how much a distance of centres counts.
        """
        centres, embeddings, scales = instances.tensor_split([2, -1], dim=1)
        scales = scales.clamp(-3, 3).exp()
        # Not as products, which bf16 would round by more than neighbours differ.
        apart = sum((axis[:, None] - axis).square() for axis in centres.T)
        lengths = embeddings.square().sum(dim=1)
        unlike = lengths[:, None] + lengths - 2 * embeddings @ embeddings.T
        squares = apart * (scales * scales.T) + unlike
        return 4 - 3 * squares.clamp(min=1e-4).sqrt()

    def _instances(self, scene: Tensor, affinity: Tensor) -> Tensor:
        for block in self.counting:
            scene = block(scene, affinity)
        embedded = self.embed(functional.layer_norm(scene, scene.shape[3:]))[0].flatten(0, 1) / 2
        axes = (torch.arange(length, device=scene.device) for length in scene.shape[1:3])
        places = functional.pad(torch.cartesian_prod(*axes) / 6, (0, _EMBEDDING + 1))
        return places + functional.pad(embedded, (0, not self.counting))

    def _costs(self, reading: Reading, texts: Tensor) -> Tensor:
        """(names, cells, costs)."""
        raw_total, total, best, mean, spread = reading.rivals
        raw = SHARPNESS * texts @ reading.vectors.T
        smooth = raw @ reading.affinity.T
        usual = SHARPNESS * texts @ self.typical_patch[:, None]
        odds = smooth - total
        example = functional.normalize(odds.softmax(dim=1) @ reading.unit_tokens, dim=1)
        costs = [
            *((raw - usual) / 3, (raw - raw_total) / 3 + 2, 4 * (raw - raw_total).sigmoid()),
            *((smooth - usual) / 3, odds / 3 + 2, 4 * odds.sigmoid(), (smooth - best) / 2 + 1),
            (smooth - smooth.amax(dim=1, keepdim=True)) / 2 + 1,
            (smooth - smooth.mean(dim=1, keepdim=True)) / 2,
            (smooth - mean) / spread / 2,
            (odds.amax(dim=1, keepdim=True) / 2 + 2).expand_as(odds),
            3 * example @ reading.unit_tokens.T - 1,
        ]
        return torch.stack(costs, dim=2)

    def _probe_costs(self, classes: Tensor, texts: Tensor, hidden: Tensor | None) -> Tensor:
        """(names, cells, costs); 0 for a name that is hidden, or none of the classes."""
        closeness, nearest = (texts @ self.rivals.T).max(dim=1)
        is_known = closeness > _SAME_NAME
        if hidden is not None:
            is_known &= ~hidden
        kinds = self.kinds[nearest] / 2 * is_known[:, None]
        chances = kinds @ classes.mT
        raw, smooth = chances.logit(1e-5) / 2.5 + 1.5
        best = smooth.amax(dim=1, keepdim=True).expand_as(smooth)
        examples = (kinds @ self.examples).log1p()[:, None].expand_as(smooth) / 3
        costs = torch.stack([raw, smooth, 4 * chances[1], best, examples], dim=2)
        return costs * kinds.any(dim=1)[:, None, None]
