"""A trained localizer in one safetensors file, with all that is needed to use it."""

from pathlib import Path
from typing import Any, Literal

import safetensors
import safetensors.torch
from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor

from afford_lib.errors import InputError
from afford_lib.storage.files import StrPath, write_atomic

FORMAT_VERSION = 1
WEIGHTS_FILE = "weights.safetensors"  # its name in a run folder
RUN_FILE = "run.json"  # written last, so only a finished run has one
SHIPPED = Path(__file__).parents[1] / "localization" / "head.safetensors"


class CheckpointInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Literal["text", "locate"]
    architecture: dict[str, int]  # the head's arguments
    beta: float
    side: int  # of the backbone's input, in pixels
    backbone: str
    fingerprints: dict[str, str]  # of the frozen networks, by the setting that names each
    actions: tuple[str, ...] = ()  # LOCATE's output channels
    objects: tuple[str, ...] = ()  # those that the text head has seen
    photo_hashes: tuple[str, ...] = ()  # of the training photos
    training: dict[str, Any] = {}


def save_checkpoint(path: Path, state: dict[str, Tensor], info: CheckpointInfo) -> Path:
    tensors = {name: value.detach().cpu().contiguous() for name, value in state.items()}
    metadata = {"format_version": str(FORMAT_VERSION), "info": info.model_dump_json()}
    return write_atomic(path, safetensors.torch.save(tensors, metadata))


def find_checkpoint(localizer: StrPath | None) -> Path:
    """The file behind `Settings.localizer`: a run folder, a file, or None for the shipped head."""
    path = SHIPPED if localizer is None else Path(localizer).expanduser()
    if path.is_dir():
        if not (path / RUN_FILE).is_file():
            raise InputError(f"{path} is not a finished run; call train again to finish it.")
        path = path / WEIGHTS_FILE
    if not path.is_file():
        raise InputError(f"There are no localizer weights at {path}.")
    return path


def load_checkpoint(path: Path) -> tuple[dict[str, Tensor], CheckpointInfo]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        version = int(metadata["format_version"])
        if version > FORMAT_VERSION:
            raise InputError(f"{path} has format {version}; upgrade afford_lib to open it.")
        info = CheckpointInfo.model_validate_json(metadata["info"])
        return safetensors.torch.load(path.read_bytes()), info
    except (safetensors.SafetensorError, ValidationError, KeyError) as error:
        raise InputError(f"{path} is damaged or is not an afford_lib checkpoint.") from error
