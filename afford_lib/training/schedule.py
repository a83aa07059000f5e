"""What the trainings of the shipped networks share: seeded steps, and AdamW with a cosine rate."""

import math
from collections.abc import Callable
from typing import Any

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader

from afford_lib.training.recipes import Recipe


class Steps(lightning.LightningDataModule):
    """Each step's batch is `draw` of a generator seeded by the seed, the epoch and the step."""

    def __init__(
        self, draw: Callable[[np.random.Generator], Any], recipe: Recipe, count: int
    ) -> None:
        super().__init__()
        self.draw, self.recipe, self.count = draw, recipe, count

    def train_dataloader(self) -> DataLoader:
        steps: Any = range(self.count * self.recipe.devices)
        return DataLoader(steps, batch_size=None)

    def on_before_batch_transfer(self, batch: int, dataloader_idx: int) -> Any:
        # Drawn here, since a resumed run makes its first loader before it knows its epoch.
        epoch = self.trainer.current_epoch if self.trainer else 0
        seed = (self.recipe.seed, epoch, batch)
        torch.manual_seed(hash(seed) % 2**31)  # for dropout
        return self.draw(np.random.default_rng(seed))


class Annealed(lightning.LightningModule):
    def __init__(self, recipe: Recipe, steps_an_epoch: int, weight_decay: float) -> None:
        super().__init__()
        self.rate, self.weight_decay = recipe.learning_rate, weight_decay
        self.total_steps = recipe.epochs * steps_an_epoch

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        torch.nn.utils.clip_grad_norm_(self.parameters(), 1.0, foreach=True)

    def configure_optimizers(self) -> Any:
        learning = [weights for weights in self.parameters() if weights.requires_grad]
        optimizer = torch.optim.AdamW(
            learning, self.rate, weight_decay=self.weight_decay, fused=True
        )

        def warm_then_cool(step: int) -> float:
            warm = min(1, (step + 1) / (0.05 * self.total_steps))
            return warm * (1 + math.cos(math.pi * step / self.total_steps)) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, warm_then_cool)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
