"""Tables on disk and on paper, with users' text kept as text."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from afford_lib.storage.files import StrPath, write_atomic
from afford_lib.storage.markup import from_cell, to_cell, to_latex, to_markdown
from afford_lib.storage.privacy import redact

# Read as text even where they look like numbers, as a hash or the instruction "42" may.
_TEXT_COLUMNS = "method sample photo image instruction action object part plan".split()
_DIGITS = "%.12g"  # all but the noise of floating point


def _map_text(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    return table.map(lambda cell: change(cell) if isinstance(cell, str) else cell)


def write_csv(path: Path, table: pd.DataFrame) -> Path:
    safe = _map_text(table, lambda text: to_cell(redact(text)))
    safe = safe.rename(columns=lambda name: to_cell(redact(str(name))))
    return write_atomic(path, safe.to_csv(index=False, float_format=_DIGITS, lineterminator="\n"))


def read_csv(path: Path) -> pd.DataFrame:
    text_types = dict.fromkeys(_TEXT_COLUMNS, str)
    return _map_text(
        pd.read_csv(path, keep_default_na=False, na_values=[""], dtype=text_types), from_cell
    )


def export_table(table: pd.DataFrame, stem: StrPath, note: str = "") -> list[Path]:
    """Write `table` as stem.csv, stem.md and stem.tex (booktabs), with `note` under the Markdown.

    Numbers are not rounded, and the index is kept unless it merely numbers the rows.
    """
    table, base = _flat(pd.DataFrame(table)), Path(stem).expanduser()
    markdown = _as_text(table, to_markdown).to_markdown(index=False, disable_numparse=True)
    latex = _as_text(table, to_latex).to_latex(index=False)
    footnote = f"\n{to_markdown(redact(note))}\n" if note else ""
    return [
        write_csv(Path(f"{base}.csv"), table),
        write_atomic(f"{base}.md", f"{markdown}\n{footnote}"),
        write_atomic(f"{base}.tex", latex),
    ]


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    labels = [" ".join(map(str, c)).strip() if isinstance(c, tuple) else c for c in table.columns]
    table = table.set_axis(labels, axis=1)
    if table.index.name is None and pd.api.types.is_integer_dtype(table.index):
        return table
    return table.reset_index(names=[n or "" for n in table.index.names], allow_duplicates=True)


def _as_text(table: pd.DataFrame, escape: Callable[[str], str]) -> pd.DataFrame:
    def text(cell: object) -> str:
        if pd.api.types.is_scalar(cell) and pd.isna(cell):
            return ""
        return escape(_DIGITS % cell if isinstance(cell, float) else redact(str(cell)))

    return table.map(text).rename(columns=text)
