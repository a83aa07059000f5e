"""Fitting a job with Lightning, which also logs and keeps the checkpoints."""

import logging
import shutil
import signal
import time
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import lightning
import pandas as pd
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from afford_lib.encoders.hardware import Hardware
from afford_lib.errors import ModelError
from afford_lib.storage import checkpoints
from afford_lib.storage.checkpoints import CheckpointInfo
from afford_lib.storage.tables import write_csv
from afford_lib.training.recipes import Recipe

PROGRESS_FOLDER = "progress"  # of an unfinished run: Lightning's checkpoint and logs
# For `log_dict`: each epoch's mean over steps and processes, which `_Epochs` then writes.
EPOCH_MEANS: dict = {
    "on_step": False,
    "on_epoch": True,
    "sync_dist": True,
    "logger": False,
    "batch_size": 1,
}


@dataclass(frozen=True)
class Job:
    module: lightning.LightningModule  # its `head` is what is kept
    data: lightning.LightningDataModule
    info: CheckpointInfo
    stored_as: torch.dtype | None = None


def fit(job: Job, recipe: Recipe, folder: Path) -> None:
    """Train, or go on from the last whole epoch, and leave weights and curves in `folder`."""
    progress = folder / PROGRESS_FOLDER
    whole = [path for path in sorted(progress.glob("*.ckpt")) if zipfile.is_zipfile(path)]
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    on_interrupt = signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")  # advice on workers and folders
        trainer = _trainer(recipe, progress)
        try:
            with _quick_products(recipe):
                trainer.fit(job.module, job.data, ckpt_path=whole[-1] if whole else None)
        except SystemExit as stop:
            if not isinstance(stop.__context__, KeyboardInterrupt):
                raise
            signal.signal(signal.SIGINT, on_interrupt)  # Lightning leaves Ctrl-C ignored
            raise KeyboardInterrupt from None
    if trainer.is_global_zero:
        state = job.module.get_submodule("head").to(job.stored_as).state_dict()
        checkpoints.save_checkpoint(folder / checkpoints.WEIGHTS_FILE, state, job.info)
        write_csv(folder / "curves.csv", _curves(progress))


def forget_progress(folder: Path) -> None:
    shutil.rmtree(folder / PROGRESS_FOLDER, ignore_errors=True)


@contextmanager
def _quick_products(recipe: Recipe) -> Iterator[None]:
    """Under bf16, the head's matrix products are rounded likewise."""
    before = torch.get_float32_matmul_precision()
    if Hardware.choose(recipe.device, recipe.precision).precision == "bf16":
        torch.set_float32_matmul_precision("medium")
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
        torch.set_flush_denormal(False)


def _trainer(recipe: Recipe, progress: Path) -> lightning.Trainer:
    accelerator, is_shared = Hardware.choose(recipe.device).device.type, recipe.devices > 1
    backend = None if is_shared and torch.distributed.is_nccl_available() else "gloo"
    return lightning.Trainer(
        accelerator=accelerator,
        devices=recipe.devices,
        strategy=DDPStrategy(process_group_backend=backend) if is_shared else "auto",
        sync_batchnorm=is_shared and accelerator == "cuda",  # PyTorch has it for GPUs alone
        plugins=[LightningEnvironment()],  # or inside a Slurm job it waits for other tasks
        max_epochs=recipe.epochs,
        reload_dataloaders_every_n_epochs=1,
        callbacks=[_Epochs(recipe.seed), ModelCheckpoint(progress, "{epoch:05}")],
        logger=CSVLogger(progress, name="logs"),
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def _curves(progress: Path) -> pd.DataFrame:
    """Each start has a log of its own, and may repeat the epoch that was cut short."""
    logs = sorted(progress.rglob("metrics.csv"), key=lambda p: int(p.parent.name.split("_")[1]))
    rows = pd.concat(pd.read_csv(path) for path in logs if path.stat().st_size)
    rows = rows.drop_duplicates("epoch", keep="last").sort_values("epoch")
    others = rows.columns.drop(["epoch", "loss", "seconds", "step"])
    return rows[["epoch", "loss", *others, "seconds"]]


class _Epochs(lightning.Callback):
    """Logs an epoch before its checkpoint is saved, so that a kill leaves no gap in the curves."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: lightning.Trainer, _: object) -> None:
        # Seeding each epoch afresh makes a resumed run equal to an unbroken one.
        torch.manual_seed(hash((self.seed, trainer.current_epoch, trainer.global_rank)) % 2**31)
        self.started = time.perf_counter()

    def on_train_epoch_end(self, trainer: lightning.Trainer, _: object) -> None:
        means = {name: float(value) for name, value in trainer.callback_metrics.items()}
        if not means:  # a resumed run first closes the epoch that it had finished
            return
        if not torch.tensor(list(means.values())).isfinite().all():
            raise ModelError("The training diverged: its loss is not finite. Lower learning_rate.")
        epoch, seconds = trainer.current_epoch + 1, time.perf_counter() - self.started
        for logger in trainer.loggers:
            logger.log_metrics(means | {"epoch": epoch, "seconds": seconds})
            logger.save()
        trainer.print(f"epoch {epoch}/{trainer.max_epochs}: loss {means['loss']:.3f}")
