"""A trained head in one safetensors file, with all that is needed to use it."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal, TypeVar

import safetensors
import safetensors.torch
from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor, nn

from afford_lib.errors import InputError, ModelError
from afford_lib.storage.files import StrPath, content_digest, write_atomic

# 1 has only the kinds "locate" and "text", and no `keys` or `resizing`. In 2, a reader's
# remembered vectors take a byte a number.
FORMAT_VERSION = 3
WEIGHTS_FILE = "weights.safetensors"  # its name in a run folder
RUN_FILE = "run.json"  # written last, so only a finished run has one
Network = TypeVar("Network", bound=nn.Module)


class CheckpointInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Literal["plans", "objects", "parts", "locate", "text"]
    architecture: dict[str, int]  # the head's arguments
    beta: float = 1
    side: int = 0  # of the backbone's input in pixels, for the kinds that squash the photo
    resizing: Literal["bicubic", "bilinear"] = "bicubic"  # to that side
    keys: Literal["keys", "unbiased_keys"] = "keys"  # the field of DINO's features, for LOCATE
    backbone: str = ""
    fingerprints: dict[str, str]  # of the frozen networks, by the setting that names each
    actions: tuple[str, ...] = ()  # LOCATE's output channels
    objects: tuple[str, ...] = ()  # those that it has seen
    photo_hashes: tuple[str, ...] = ()  # of the training photos
    training: dict[str, Any] = {}


class Checkpoint:
    def __init__(self, path: Path, kinds: Collection[str] | None = None) -> None:
        self.path = path
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
            if (version := int(metadata["format_version"])) > FORMAT_VERSION:
                raise InputError(f"{path} has format {version}; upgrade afford_lib to open it.")
            self.info, content = (
                CheckpointInfo.model_validate_json(metadata["info"]),
                path.read_bytes(),
            )
            self.state, self._content = safetensors.torch.load(content), content_digest(content)
        except (safetensors.SafetensorError, ValidationError, KeyError) as error:
            raise InputError(f"{path} is damaged or is not an afford_lib checkpoint.") from error
        if kinds and self.info.kind not in kinds:
            raise InputError(
                f"{path} is a head for {self.info.kind}, not for {' or '.join(kinds)}."
            )

    @property
    def identity(self) -> str:
        return self._content

    def build(self, kind: Callable[..., Network]) -> Network:
        network = kind(**self.info.architecture)
        network.load_state_dict(self.state)
        return network.eval()

    def check_frozen(self, **weights: Any) -> None:
        """Raise unless these `Weights`, by setting, are the ones that it was trained on."""
        for setting, fingerprint in self.info.fingerprints.items():
            if weights[setting].fingerprint != fingerprint:
                raise ModelError(
                    f"The trained head for {self.info.kind} needs another {setting} than "
                    f"{weights[setting].name!r}. Train one with that {setting}."
                )


def save_checkpoint(path: Path, state: dict[str, Tensor], info: CheckpointInfo) -> Path:
    tensors = {name: value.detach().cpu().contiguous() for name, value in state.items()}
    metadata = {"format_version": str(FORMAT_VERSION), "info": info.model_dump_json()}
    return write_atomic(path, safetensors.torch.save(tensors, metadata))


def find_checkpoint(run: StrPath) -> Path:
    """The weights of a run folder, or the file itself."""
    path = Path(run).expanduser()
    if path.is_dir():
        if not (path / RUN_FILE).is_file():
            raise InputError(f"{path} is not a finished run; call train again to finish it.")
        path = path / WEIGHTS_FILE
    if not path.is_file():
        raise InputError(f"There are no trained weights at {path}.")
    return path
