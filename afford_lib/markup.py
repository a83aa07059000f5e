"""Keeping users' text as text in spreadsheets, figures, Markdown and LaTeX."""

import html
import re

_FORMULA = re.compile(r"'*\s*[=+\-@]")
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "β": r"$\beta$",
    "α": r"$\alpha$",
    "✓": r"$\surd$",
    "\n": " ",
}


def to_cell(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def from_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def to_html(text: object) -> str:
    """Jupyter typesets $…$ and \\(…\\) inside HTML, unless a tag stands between the marks."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(str(text)))


def to_label(text: object) -> str:
    """Matplotlib reads $…$ as mathematics."""
    return str(text).replace("$", r"\$")


def to_markdown(text: str) -> str:
    return re.sub(r"([\\`*_|$\[\]])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def to_latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)
