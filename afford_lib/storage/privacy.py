"""Keeping keys and home folders out of whatever is stored or shared."""

import os
import re
from pathlib import Path
from typing import Any

_SECRET_NAME = re.compile(r"API_?KEY|(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_PREFIXES = r"(?:c?sk-|xai-|pplx-|nvapi-|(?:hf|gsk|ghp|gho|r8|fw|tgp|github_pat)_|AIza)"
_CUT = r"(?:\.\.\.|…)"  # where pandas, or another printer, has shortened a text
_KEY_SHAPED = re.compile(
    rf"(?<![\w+/-]){_PREFIXES}(?:(?=[\w*-]*[A-Za-z\d*]{{14}})[\w*-]{{16,}}"
    rf"|[A-Za-z\d*-]{{4,}}(?={_CUT}))"
)
# Any provider's, where the text itself says that it is one.
_DECLARED = re.compile(
    r"""((?:api_?key|_key|token|secret|password)["']?\]?\s*[=:]\s*["']|Bearer |%env \w*KEY[= ])"""
    r"(?=[\w.-]*\d)[\w.-]{16,}",
    re.IGNORECASE,
)
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s\"'<>]+@")
_URL_QUERY = re.compile(r"(://[^\s\"'<>?]+)(\?[^\s\"'<>]+)")
_SECRET_FIELD = r"[\w-]*(?:key|token|secret|password|auth|sig|code)[\w-]*"
_SHORTEST_SECRET = 8  # shorter values ("EMPTY", "ollama") are placeholders and ordinary words


def redact(value: Any) -> Any:
    """Text, or JSON-like data, with keys removed and the home folder written as ~."""
    if isinstance(value, dict):
        if isinstance(server := value.get("llm_base_url"), str):
            value = value | {"llm_base_url": _without_values(server, r"[\w-]+")}
        return {
            redact(name): "[key]" if _is_declared(name, item) else redact(item)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redact(item) for item in value]
    if not isinstance(value, str | Path):
        return value
    text = str(value)
    for name, secret in os.environ.items():
        if len(secret) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            text = _without(secret, text)
    text = _DECLARED.sub(r"\1[key]", _KEY_SHAPED.sub("[key]", text))
    text = _URL_QUERY.sub(_clean_query, _URL_LOGIN.sub("", text))
    home = Path.home()
    if home.parent == home:
        return text
    # A colour code may come right before a path in a traceback, and it ends in a letter.
    before = r"(?:(?<![\w.~-])|(?<=\dm))"
    return re.sub(before + re.escape(str(home)) + r"(?![\w-])", "~", text)


def _is_declared(name: object, value: object) -> bool:
    is_long = isinstance(value, str) and len(value) >= _SHORTEST_SECRET
    return is_long and bool(
        re.search(r"(?i)api[_-]?key|(token|secret|password|authorization)$", str(name))
    )


def _without(secret: str, text: str) -> str:
    text = text.replace(secret, "[key]")
    for cut in (mark for mark in ("...", "…") if mark in text):
        for length in range(len(secret) - 1, 4, -1):
            text = text.replace(secret[:length] + cut, "[key]")
            text = text.replace(cut + secret[-length:], "[key]")
    return text


def _clean_query(url: re.Match) -> str:
    """Any field of an API's address may be a key; of a link, only one that is named so."""
    is_api = re.search(r"/(v\d\w*|api|openai)(/|$)", url[1])
    return url[1] + _without_values(url[2], r"[\w-]+" if is_api else _SECRET_FIELD)


def _without_values(url: str, field: str) -> str:
    return re.sub(rf"(?i)([?&;](?!api-version=){field}=)[^&#]+", r"\1[key]", url)
