"""The default reasoner's network: adapters in a frozen sentence encoder, and small heads."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

ROLES = ("other", "tool", "part", "act", "thing", "no", "near", "where", "colour", "size")
# What is asked for: named objects (to use, to take, or any one of them), an unnamed one, a place
# for something, several objects together, nothing, or who knows what.
INTENTS = ("use", "take", "either", "wish", "place", "task", "forbid", "unclear")
_BOTTLENECK = 64


@dataclass(frozen=True)
class Understanding:
    """Logits, but for the last three."""

    roles: Tensor  # (batch, tokens, ROLES)
    intent: Tensor  # (batch, INTENTS)
    answers: Tensor  # (batch, the vocabulary's objects and then its tasks)
    recalled: Tensor  # like `answers`: shares of the remembered phrases' votes
    use: Tensor  # (batch, text width + 1): see `Reader.score_uses`
    gist: Tensor  # (batch, reduced): likewise


class Reader(nn.Module):
    """It ranks answers in two ways at once: by weights, and by the training phrases most alike."""

    basis: Tensor
    phrases: Tensor
    labels: Tensor
    shares: Tensor
    requests: Tensor  # remembered ways of asking for one use of one object
    requested: Tensor  # (requests, 2): the numbers of that object and use

    def __init__(
        self,
        text_width: int,
        width: int,
        answers: int,
        phrases: int,
        reduced: int,
        adapters: int = 0,
        requests: int = 0,
        labels: int = 6,  # answers kept for each remembered phrase
        recalls: int = 0,  # how many of the nearest phrases vote; all if 0
    ) -> None:
        super().__init__()
        self.recalls = recalls or phrases
        self.adapters = nn.ModuleList(_adapter(text_width) for _ in range(adapters))
        self.register_buffer("requests", torch.zeros(requests, reduced), bool(requests))
        self.register_buffer("requested", torch.zeros(requests, 2).short(), bool(requests))
        self.request_scales = nn.Parameter(torch.tensor([2.0, 1.0])) if requests else None
        self.register_load_state_dict_pre_hook(Reader._unpack)
        self.register_buffer("basis", torch.zeros(text_width, reduced))
        self.register_buffer("phrases", torch.zeros(phrases, reduced))
        self.register_buffer("labels", torch.zeros(phrases, labels, dtype=torch.int16))
        self.register_buffer("shares", torch.zeros(phrases, labels))
        self.project = nn.Sequential(nn.Dropout(0.15), nn.Linear(2 * text_width, width))
        self.nearby = nn.Conv1d(width, width, 5, padding=2, groups=width)
        layer = nn.TransformerEncoderLayer(
            width, 4, 2 * width, 0.0, batch_first=True, norm_first=True
        )
        self.layers = nn.TransformerEncoder(
            layer, 2, nn.LayerNorm(width), enable_nested_tensor=False
        )
        self.role, self.intent = nn.Linear(width, len(ROLES)), nn.Linear(width, len(INTENTS))
        self.familiar = nn.Parameter(torch.zeros(len(INTENTS)))  # noise recalls no phrase well
        self.naming = nn.Linear(width, 2)  # a named object is the answer, or else a distraction
        self.attend = nn.Linear(width, 3)
        self.adapt = nn.Sequential(nn.Dropout(0.2), nn.Linear(reduced + width, reduced))
        self.to_use = nn.Linear(width, text_width + 1)
        self.answers = nn.Linear(reduced, answers)
        self.scales = nn.Parameter(torch.tensor([2.5, 0.6, 0.8, 1.0]))
        for zeroed in (
            self.attend,
            self.adapt[1],
            self.to_use,
            self.naming,
        ):  # it starts as the frozen encoder
            nn.init.zeros_(zeroed.weight), nn.init.zeros_(zeroed.bias)  # type: ignore[arg-type]

    def forward(
        self, states: Tensor, mentioned: Tensor, hidden: Tensor | None = None
    ) -> Understanding:
        """`states` is from `Sentences.adapted`. `mentioned` counts what the text names of each
        answer, and `hidden` marks the phrases that are not to be recalled."""
        words, gist, meaning = self._heed(states)
        wish, asked = self._keys(gist, meaning)
        sharpness, by_recall, by_weights, by_meaning = self.scales
        closeness = wish @ self.phrases.T
        closeness = closeness if hidden is None else closeness.masked_fill(hidden, -1)
        nearest, rows = closeness.topk(min(self.recalls, len(self.phrases)))
        familiarity = nearest.detach()[:, :3].mean(dim=1, keepdim=True)
        intent = self.intent(gist[:, 0]) + 100 * (familiarity - 0.45) * self.familiar
        votes = (sharpness.exp() * nearest).softmax(dim=1)[..., None] * self.shares[rows]
        recalled = votes.new_zeros(len(votes), self.answers.out_features)
        recalled = recalled.scatter_add(1, self.labels[rows].flatten(1).long(), votes.flatten(1))
        answers = by_recall * (recalled + 1e-6).log() + 10 * by_weights * self.answers(wish)
        answers = answers + 2 * (self.naming(gist[:, 0])[:, None] * mentioned).sum(dim=2)
        use = self.to_use(gist[:, 2]) + 10 * by_meaning * functional.pad(meaning[:, 2], (0, 1))
        return Understanding(self.role(words), intent, answers, recalled, use, asked)

    def keys(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors that sentences are compared by: as phrases, and as requests."""
        return self._keys(*self._heed(states)[1:])

    def score_uses(
        self, found: Understanding, objects: Tensor, vectors: Tensor, hidden: Tensor | None = None
    ) -> Tensor:
        """Logits (batch, uses) for the uses of `objects`, from their text `vectors`, the usual
        first, and from the requests for them. `hidden` numbers one that is not to be recalled."""
        slots = torch.arange(vectors.shape[1], device=vectors.device)
        logits = (vectors @ found.use[:, :-1, None])[..., 0] + found.use[:, -1:] * (slots == 0)
        if self.request_scales is None:
            return logits
        rows, own = (self.requested[:, 0] == objects[:, None]).nonzero(as_tuple=True)
        sharpness, weight = self.request_scales
        alike = (sharpness.exp() * (found.gist[rows] * self.requests[own]).sum(dim=1)).exp()
        is_for = self.requested[own, 1, None] == slots
        if hidden is not None:
            is_for = is_for & (own != hidden[rows])[:, None]
        votes = torch.ones_like(logits).index_add(0, rows, alike[:, None] * is_for)
        return logits + weight * votes.log()

    @torch.no_grad()
    def temper(self) -> None:
        """Undo what training overlearns. Its weights know its own sentences by heart, so new ones
        need more of recall, from more phrases, each of which leans to its best answers."""
        sharpness, by_recall, by_weights, _ = self.scales
        sharpness -= 0.5
        by_recall *= 1.4
        by_weights *= 0.6
        self.shares = self.shares.square()

    def pack(self) -> None:
        """Round what it remembers to half a byte a number, to be stored."""
        self.phrases, self.requests = _packed(self.phrases), _packed(self.requests)

    def _heed(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Our own tokens; and three weighted means each, of those and of the encoder's."""
        is_padding, last = ~states.any(dim=2), states.chunk(2, dim=2)[1]
        halves = states.unflatten(2, (2, -1))
        words = self.project(functional.layer_norm(halves, halves.shape[3:]).flatten(2))
        words = words * ~is_padding[..., None]
        words = self.layers(words + self.nearby(words.mT).mT, src_key_padding_mask=is_padding)
        heed = self.attend(words).masked_fill(is_padding[..., None], -1e4).softmax(dim=1).mT
        return words, heed @ words, functional.normalize(heed @ last, dim=2)

    def _keys(self, gist: Tensor, meaning: Tensor) -> tuple[Tensor, Tensor]:
        wish, asked = (meaning[:, 1:] @ self.basis).unbind(dim=1)
        wish = wish + 0.1 * self.adapt(torch.cat([10 * wish, gist[:, 1]], dim=1))
        return functional.normalize(wish), functional.normalize(asked)

    def _unpack(self, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        for name in {prefix + "phrases", prefix + "requests"} & {*state}:
            vectors = state[name]
            if vectors.dtype == torch.uint8:
                vectors = torch.cat([vectors // 16, vectors % 16], dim=1) - 7.5
            state[name] = functional.normalize(vectors[:, : self.basis.shape[1]].float())


def _packed(vectors: Tensor) -> Tensor:
    """Two numbers a byte. Sixteen levels a third of a deviation apart suit normal numbers best."""
    width = vectors.shape[1]
    levels = (3 * width**0.5 * functional.normalize(vectors.float()) + 8).clamp(0, 15).byte()
    high, low = functional.pad(levels, (0, width % 2)).chunk(2, dim=1)
    return 16 * high + low


def _adapter(width: int) -> nn.Sequential:
    """It starts by changing nothing."""
    up = nn.Linear(_BOTTLENECK, width, bias=False)
    nn.init.zeros_(up.weight)
    return nn.Sequential(nn.Dropout(0.1), nn.Linear(width, _BOTTLENECK), nn.GELU(), up)
