"""What both trainings share: loss curves that survive a resume."""

import time
from collections import defaultdict
from typing import Any

import lightning
import torch
from torch import Tensor


class LoggedModule(lightning.LightningModule):
    """Keeps each epoch's mean losses in `curves`, and in Lightning's checkpoint."""

    head: torch.nn.Module

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.curves: list[dict[str, float]] = []
        self._steps: dict[str, list[Tensor]] = defaultdict(list)

    def record(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self._steps[name].append(value.detach())

    def on_train_epoch_start(self) -> None:
        # Seeding each epoch afresh makes a resumed run equal to an unbroken one.
        torch.manual_seed(hash((self.seed, self.current_epoch, self.global_rank)) % 2**31)
        self._started = time.perf_counter()

    def on_train_epoch_end(self) -> None:
        if not self._steps:  # a resumed run first closes the epoch that it had finished
            return
        reduce = self.trainer.strategy.reduce
        means = {name: float(reduce(torch.stack(v).mean())) for name, v in self._steps.items()}
        if not all(torch.isfinite(torch.tensor(list(means.values())))):
            raise FloatingPointError("The loss is no longer finite; lower learning_rate.")
        seconds = time.perf_counter() - self._started
        self.curves.append({"epoch": self.current_epoch + 1, **means, "seconds": seconds})
        self._steps.clear()
        if self.trainer.is_global_zero:
            position = f"{self.current_epoch + 1}/{self.trainer.max_epochs}"
            print(f"epoch {position}: loss {means['loss']:.3f}")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["curves"] = self.curves

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.curves = checkpoint["curves"]
