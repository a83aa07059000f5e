"""Keeping users' text as text in spreadsheets, figures, Markdown and LaTeX."""

import html
import re

from pylatexenc import latexencode

_FORMULA = re.compile(r"'*\s*[=+\-@]")
# LaTeX would take a leading [ or * for an option of the row before, and has no ✓ of its own.
_OWN_RULES = {"[": "{[}", "]": "{]}", "*": "{*}", "|": r"\textbar", "✓": r"$\surd$", "−": "$-$"}
_LATEX = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[
        latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, str.maketrans(_OWN_RULES)),
        "defaults",
    ],
    unknown_char_policy="unihex",
    unknown_char_warning=False,
)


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
    return str(_LATEX.unicode_to_latex(" ".join(text.split())))
