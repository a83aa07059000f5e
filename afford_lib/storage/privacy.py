"""Keeping keys and home folders out of whatever is stored or shared."""

import os
import re
from pathlib import Path
from typing import Any

_SECRET_NAME = re.compile(r"API_?KEY|(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_KEY_SHAPED = re.compile(r"\b(?:sk-[\w*-]{16,}|hf_[A-Za-z0-9]{20,})")
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s\"'<>]+@")
_SHORTEST_SECRET = 8  # shorter values ("EMPTY", "ollama") are placeholders and ordinary words


def redact(value: Any) -> Any:
    """Text, or JSON-like data, with keys removed and the home folder written as ~."""
    if isinstance(value, dict):
        return {redact(key): redact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact(item) for item in value]
    if not isinstance(value, str | Path):
        return value
    text = str(value)
    for name, secret in os.environ.items():
        if len(secret) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            text = text.replace(secret, "[key]")
    text = _URL_LOGIN.sub("", _KEY_SHAPED.sub("[key]", text))
    home = Path.home()
    if home.parent == home:
        return text
    # A colour code may come right before a path in a traceback, and it ends in a letter.
    before = r"(?:(?<![\w.~-])|(?<=\dm))"
    return re.sub(before + re.escape(str(home)) + r"(?![\w-])", "~", text)
