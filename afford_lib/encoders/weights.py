"""Finding a model's files on disk or on the Hugging Face hub."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import torch

from afford_lib.errors import ModelError
from afford_lib.storage.files import digest, file_digest

State = dict[str, torch.Tensor]
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class Weights:
    """A hub name, a local folder, or a single weights file."""

    name: str
    setting: str  # the setting that names it, for error messages
    other_files: tuple[str, ...] = ()

    @cached_property
    def path(self) -> Path:
        """The weights file, with `other_files` beside it. A copy on disk needs no network."""
        local = Path(self.name).expanduser()
        if local.is_file():
            return local
        if local.is_dir():
            return self._find_in(local)
        try:
            for name in self.other_files:
                self._fetch((name,))
            return self._fetch(_WEIGHT_FILES)
        except Exception as error:  # the hub client passes on its HTTP library's own errors
            raise unavailable(self.name, self.setting, error) from error

    @cached_property
    def identity(self) -> str:
        """The hub commit, or the content's hash for local files."""
        if Path(self.name).expanduser().exists():
            beside = [self.path.with_name(name) for name in self.other_files]
            contents = [file_digest(path) for path in (self.path, *beside) if path.is_file()]
            return f"{Path(self.name).name}@{digest(contents)[:16]}"
        return f"{self.name}@{self.path.parent.name[:12]}"

    @cached_property
    def fingerprint(self) -> str:
        """Tells models apart wherever they are kept, without reading all of their weights."""
        state = self.load()
        return digest(*(state[name].flatten()[:16].float().numpy() for name in sorted(state)[:8]))

    def load(self) -> State:
        """Memory-mapped, so that rows which are never read take no memory."""
        try:
            if self.path.suffix == ".safetensors":
                return safetensors.torch.load_file(self.path)
            return dict(torch.load(self.path, map_location="cpu", weights_only=True))
        except Exception as error:
            raise ModelError(f"{self.path} is damaged or holds no weights: {error}") from error

    def pretrained(self, kind: str, **options: Any) -> Any:
        """The network in fp32, as the transformers class named `kind` loads it."""
        import transformers

        verbosity = transformers.logging.get_verbosity()
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()  # it lists the tensors that it has no use for
        try:
            network, report = getattr(transformers, kind).from_pretrained(
                self.path.parent, dtype=torch.float32, output_loading_info=True, **options
            )
        except Exception as error:
            raise ModelError(f"Cannot load {self.setting}={self.name!r}: {error}") from error
        finally:
            transformers.logging.set_verbosity(verbosity)
        if missing := sorted(k for k in report["missing_keys"] if not k.startswith("pooler.")):
            raise ModelError(f"{self.setting}={self.name!r} has no weights for {missing[0]}.")
        return network.eval()

    def _find_in(self, folder: Path) -> Path:
        weights = next((n for n in _WEIGHT_FILES if (folder / n).is_file()), _WEIGHT_FILES[0])
        if missing := [n for n in (weights, *self.other_files) if not (folder / n).is_file()]:
            raise ModelError(f"{self.setting}={self.name!r} lacks {', '.join(missing)}.")
        return folder / weights

    def _fetch(self, choices: tuple[str, ...]) -> Path:
        for name in choices:
            if isinstance(found := huggingface_hub.try_to_load_from_cache(self.name, name), str):
                return Path(found)
        for name in choices[:-1]:
            try:
                return Path(huggingface_hub.hf_hub_download(self.name, name))
            except huggingface_hub.errors.EntryNotFoundError:
                continue
        return Path(huggingface_hub.hf_hub_download(self.name, choices[-1]))


def unavailable(name: str, setting: str, error: Exception) -> ModelError:
    return ModelError(
        f"Cannot get the model {name!r} ({type(error).__name__}). Download it elsewhere, as with "
        f"`hf download {name} --local-dir FOLDER`, and pass {setting}='FOLDER'."
    )


def rename(state: State, rules: list[tuple[str, str]]) -> State:
    """Apply each (pattern, replacement) in turn to every key."""
    for pattern, replacement in rules:
        state = {re.sub(pattern, replacement, key): value for key, value in state.items()}
    return state
