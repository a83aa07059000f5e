"""From a plan's objects to the regions that show them (§4.2): propose, score, select."""

import numpy as np

from afford_lib import cache
from afford_lib.encoders.clip import Clip
from afford_lib.encoders.sam import Sam
from afford_lib.grounding import propose, score
from afford_lib.grounding.score import Classes
from afford_lib.grounding.select import Candidates, weights
from afford_lib.images import Photo
from afford_lib.records import Plan
from afford_lib.settings import Settings
from afford_lib.timing import stage


class Grounder:
    def __init__(self, sam: Sam, clip: Clip) -> None:
        self.sam, self.clip = sam, clip

    def propose(self, photo: Photo, plan: Plan, classes: Classes, settings: Settings) -> np.ndarray:
        """`classes` sets the wanted objects against others; only guided proposals need it."""
        useful = weights(plan, classes.wanted)
        depends_on: object = settings.max_masks
        if settings.proposals == "guided":
            depends_on = self.clip.key(classes.names, classes.counts_as, useful)

        def compute() -> cache.Arrays:
            if settings.proposals == "automatic":
                return {"masks": propose.automatic(self.sam, photo)}
            with stage("SAM encoder"):
                embedding = self.sam.embed(photo, settings.sam_side)
            if settings.proposals == "grid":
                return {"masks": propose.grid(self.sam, embedding, settings.max_masks)}
            with stage("CLIP"):
                evidence = score.evidence(self.clip, photo, classes, useful)
            return {"masks": propose.guided(self.sam, embedding, evidence)}

        key = cache.digest(self.sam.key(photo, settings.sam_side), settings.proposals, depends_on)
        with stage("SAM masks"):
            return cache.cached("proposals-1", key, compute)["masks"]

    def score(
        self, photo: Photo, masks: np.ndarray, classes: Classes, settings: Settings
    ) -> Candidates:
        if not len(masks):
            return Candidates(masks, np.zeros((0, len(classes.names))), classes, photo.shape)

        def pool() -> cache.Arrays:
            return {"vectors": score.embed_pooled(self.clip, self.clip.patches(photo), masks)}

        with stage("CLIP"):
            if settings.selection == "eq3":
                vectors = score.embed_crops(self.clip, photo, masks)
            else:
                vectors = cache.cached("pooled-1", self.clip.key(photo.key, masks), pool)["vectors"]
            similarity = np.einsum("mc,nc->mn", vectors, classes.vectors(self.clip))
        return Candidates(masks, similarity, classes, photo.shape)

    def resemblance(self, photo: Photo, name: str) -> np.ndarray:
        """Each patch's cosine similarity to `name`: float32 (rows, columns)."""
        with stage("CLIP"):
            return score.patch_similarity(self.clip, photo, Classes.alone([name]))[..., 0]
