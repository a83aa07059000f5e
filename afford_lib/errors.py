"""The errors that a user can act on. Each message names the cause."""


class AffordError(Exception):
    """Base of the kit's own errors."""


class InputError(AffordError, ValueError):
    """A photo, instruction, dataset or stored file cannot be used."""


class ModelError(AffordError, RuntimeError):
    """A network's weights cannot be had, or do not fit the settings."""


class LLMError(AffordError, RuntimeError):
    """The chat server gave no usable reply."""
