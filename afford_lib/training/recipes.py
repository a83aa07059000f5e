"""What to train and how."""

import os
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from afford_lib.errors import InputError
from afford_lib.grounding import finder
from afford_lib.localization import trained
from afford_lib.settings import Settings
from afford_lib.storage.checkpoints import find_checkpoint

DINO_V1, DINO_V2 = "facebook/dino-vits16", "facebook/dinov2-small"
# Of DINOv2-small's six heads, those whose class-token attention lies on the object in training
# photos. 04_train_localizer draws all six.
DINO_V2_SALIENCY_HEADS = (1, 2, 4)


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    seed: int = Field(0, ge=0)
    epochs: int = Field(ge=1)
    batch_size: int = Field(ge=1)  # over all processes
    learning_rate: float = Field(gt=0)
    devices: int = Field(1, ge=1)  # above 1, as many DDP processes
    device: str = Field("auto", pattern="^(auto|cpu|mps|cuda)$")
    precision: Literal["auto", "fp32", "bf16"] = "auto"  # bf16 also rounds the head's products

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        if self.batch_size % self.devices:
            raise ValueError("batch_size must be a multiple of devices")
        return self

    @field_validator(
        "backbone",
        "clip",
        "reasoner",
        "grounder",
        "start_from",
        "sentence_model",
        mode="before",
        check_fields=False,
    )
    @classmethod
    def _path_to_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value


class WeakRecipe(Recipe):
    """LOCATE's head, from action labels alone."""

    backbone: str = DINO_V1
    beta: float = Field(0.88, ge=0, le=1)
    batch_size: int = Field(16, ge=1)
    side: int = Field(224, ge=28)
    precision: Literal["auto", "fp32", "bf16"] = "fp32"
    features: Literal["live", "cached"] = "live"
    views: int = Field(4, ge=1)  # the augmentations of each photo that are cached
    losses_off: tuple[Literal["exocentric", "egocentric", "prototype", "concentration"], ...] = (
        Field((), max_length=3)
    )
    samples_per_epoch: int | None = Field(None, ge=1)  # None: one for each exocentric photo
    decay_every: int = Field(5, ge=1)
    pooling: Literal["mean", "max"]
    saliency_heads: tuple[int, ...] = Field(min_length=1)
    workers: int = Field(0, ge=0)


class ReasonerRecipe(Recipe):
    """The reader that makes plans, from the corpus."""

    sentence_model: str = "sentence-transformers/all-mpnet-base-v2"
    width: int = Field(192, ge=4, multiple_of=4)
    adapters: bool = True  # in the encoder's upper half; most of the training time
    reduced: int = Field(160, ge=1)  # the width of remembered phrases
    validation_share: float = Field(0.04, ge=0, lt=1)  # of sentence shapes, and of named objects


class SeeingRecipe(Recipe):
    """A head on the features that the default grounder and localizer share."""

    backbone: str = DINO_V2
    clip: str = "google/siglip2-base-patch16-224"
    beta: float = Field(1, ge=0, le=1)
    crops: bool = True  # and mosaics, which teach small objects; over half of the features
    start_from: str | None = None  # "shipped", a run or a checkpoint; None starts afresh
    shipped: ClassVar[Path]

    @property
    def start_path(self) -> Path | None:
        if self.start_from is None:
            return None
        return self.shipped if self.start_from == "shipped" else find_checkpoint(self.start_from)


class GrounderRecipe(SeeingRecipe):
    """The decoder that finds objects, from their outlines."""

    shipped = finder.SHIPPED
    width: int = Field(32, ge=1)
    counting: int = Field(2, ge=0)  # blocks that only tell objects apart
    probed_from: int = Field(6, ge=4)  # photos of a class, from which the probe learns it
    calibration_share: float = Field(0.06, ge=0, lt=1)  # of outlined photos: they fit only scores
    held_out: float = Field(0, ge=0, lt=1)  # the share of class names that are never asked


class HeadRecipe(SeeingRecipe):
    """The text-conditioned head, from masks."""

    shipped = trained.SHIPPED
    batch_size: int = Field(2, ge=1)
    sentence_model: str = "sentence-transformers/all-mpnet-base-v2"
    width: int = Field(48, ge=1)
    members: int = Field(2, ge=1)
    blind: int = Field(2, ge=0)  # further members, which see the cues but not the features
    validation_share: float = Field(0.25, ge=0, lt=1)
    reasoner: str | None = None  # runs to train with, if the shipped ones have other encoders
    grounder: str | None = None
    held_kinds: tuple[str, ...] = ()  # objects that are validated on, and never trained on

    @property
    def settings(self) -> Settings:
        """Of the pipeline that the head is trained for."""
        shared = {
            "reasoner",
            "grounder",
            "backbone",
            "clip",
            "sentence_model",
            "device",
            "precision",
        }
        return Settings(**self.model_dump(include=shared))


PRESETS: dict[str, Recipe] = {
    "worldafford": WeakRecipe(
        epochs=35, learning_rate=0.001, pooling="max", saliency_heads=(3, 4, 5)
    ),
    "locate": WeakRecipe(
        beta=1, epochs=15, learning_rate=0.001, pooling="mean", saliency_heads=(0, 1, 3)
    ),
    "reasoner": ReasonerRecipe(epochs=4, batch_size=48, learning_rate=0.001),
    "grounder": GrounderRecipe(epochs=12, batch_size=2, learning_rate=0.003),
    "head": HeadRecipe(epochs=12, learning_rate=0.003),
    "finetune": HeadRecipe(epochs=10, learning_rate=0.001, start_from="shipped"),
}


def make_recipe(preset: str, **changes: Any) -> Any:
    if preset not in PRESETS:
        raise InputError(f"There is no recipe {preset!r}; choose from {', '.join(PRESETS)}.")
    return type(PRESETS[preset])(**(PRESETS[preset].model_dump() | changes))
