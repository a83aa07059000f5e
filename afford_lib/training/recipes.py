"""What to train and how."""

import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from afford_lib.errors import InputError
from afford_lib.storage.checkpoints import find_checkpoint

DINO_V1, DINO_V2 = "facebook/dino-vits16", "facebook/dinov2-small"
# Of DINOv2-small's six heads, those whose class-token attention lies on the object in training
# photos. 04_train_localizer draws all six.
DINO_V2_SALIENCY_HEADS = (1, 2, 4)


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    seed: int = Field(0, ge=0)
    beta: float = Field(0.88, ge=0, le=1)
    backbone: str
    epochs: int = Field(ge=1)
    batch_size: int = Field(ge=1)  # over all processes
    learning_rate: float = Field(gt=0)
    devices: int = Field(1, ge=1)  # above 1, as many DDP processes
    device: str = Field("auto", pattern="^(auto|cpu|mps|cuda)$")
    precision: Literal["auto", "fp32", "bf16"] = "auto"  # of the frozen backbone

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        if self.batch_size % self.devices:
            raise ValueError("batch_size must be a multiple of devices")
        return self

    @field_validator("backbone", "start_from", "sentence_model", mode="before", check_fields=False)
    @classmethod
    def _path_to_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value


class WeakRecipe(Recipe):
    """LOCATE's head, from action labels alone."""

    backbone: str = DINO_V1
    batch_size: int = Field(16, ge=1)
    side: int = Field(224, ge=28)
    features: Literal["live", "cached"] = "live"
    samples_per_epoch: int | None = Field(None, ge=1)  # None: one for each exocentric photo
    decay_every: int = Field(5, ge=1)
    pooling: Literal["mean", "max"]
    saliency_heads: tuple[int, ...] = Field(min_length=1)
    workers: int = Field(0, ge=0)


class HeadRecipe(Recipe):
    """The text-conditioned head, from masks."""

    backbone: str = DINO_V2
    batch_size: int = Field(8, ge=1)
    sentence_model: str = "sentence-transformers/all-mpnet-base-v2"
    members: int = Field(5, ge=1)
    validation_share: float = Field(0.25, ge=0, lt=1)
    start_from: str | None = None  # "shipped", a run or a checkpoint; None starts afresh

    @property
    def start_path(self) -> Path | None:
        if self.start_from is None:
            return None
        return find_checkpoint(None if self.start_from == "shipped" else self.start_from)


PRESETS: dict[str, Recipe] = {
    "worldafford": WeakRecipe(
        epochs=35, learning_rate=0.005, pooling="max", saliency_heads=(3, 4, 5)
    ),
    "locate": WeakRecipe(
        beta=1, epochs=15, learning_rate=0.001, pooling="mean", saliency_heads=(0, 1, 3)
    ),
    "head": HeadRecipe(epochs=25, learning_rate=0.004),
    "finetune": HeadRecipe(epochs=10, learning_rate=0.001, start_from="shipped"),
}


def make_recipe(preset: str, **changes: Any) -> Any:
    if preset not in PRESETS:
        raise InputError(f"There is no recipe {preset!r}; choose from {', '.join(PRESETS)}.")
    return type(PRESETS[preset])(**(PRESETS[preset].model_dump() | changes))
