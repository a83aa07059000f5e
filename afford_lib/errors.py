"""The errors that a user can act on. Each message names the cause."""

import sys
import warnings

from tqdm import tqdm


class AffordError(Exception):
    """Base of the kit's own errors."""


class InputError(AffordError, ValueError):
    """A photo, instruction, dataset or stored file cannot be used."""


class ModelError(AffordError, RuntimeError):
    """A network's weights cannot be had, or do not fit the settings."""


class StageError(InputError, TypeError):
    """A reasoner, grounder or localizer returned something of the wrong type or shape."""


class LLMError(AffordError, RuntimeError):
    """The chat server gave no usable reply."""


def tell(message: str) -> None:
    """Say something that is no fault, without breaking a progress bar."""
    tqdm.write(message, file=sys.stderr)


def warn(message: str) -> None:
    """Warn without the source file's path, which would end up in shared notebooks."""
    warnings.warn_explicit(message, UserWarning, "afford_lib", 0, registry=_warned)


_warned: dict = {}
