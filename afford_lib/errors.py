"""The errors that a user can act on. Each message names the cause."""

import warnings


class AffordError(Exception):
    """Base of the kit's own errors."""


class InputError(AffordError, ValueError):
    """A photo, instruction, dataset or stored file cannot be used."""


class ModelError(AffordError, RuntimeError):
    """A network's weights cannot be had, or do not fit the settings."""


class LLMError(AffordError, RuntimeError):
    """The chat server gave no usable reply."""


def warn(message: str) -> None:
    """Warn without the source file's path, which would end up in shared notebooks."""
    warnings.warn_explicit(message, UserWarning, "afford_lib", 0, registry=_warned)


_warned: dict = {}
