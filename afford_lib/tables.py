"""Tables on disk and on paper, with users' text kept as text."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from afford_lib.files import StrPath, write_atomic
from afford_lib.markup import from_cell, to_cell, to_latex, to_markdown
from afford_lib.privacy import redact

# Read as text even where they look like numbers, as a hash or the instruction "42" may.
_TEXT_COLUMNS = ("sample", "photo", "image", "instruction", "action", "object", "part", "plan")


def _map_text(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    return table.map(lambda cell: change(cell) if isinstance(cell, str) else cell)


def write_csv(path: Path, table: pd.DataFrame) -> Path:
    safe = _map_text(table, lambda text: to_cell(redact(text)))
    safe = safe.rename(columns=lambda name: to_cell(redact(str(name))))
    return write_atomic(path, safe.to_csv(index=False, float_format="%.6g", lineterminator="\n"))


def read_csv(path: Path) -> pd.DataFrame:
    text_types = dict.fromkeys(_TEXT_COLUMNS, str)
    return _map_text(
        pd.read_csv(path, keep_default_na=False, na_values=[""], dtype=text_types), from_cell
    )


def export_table(table: pd.DataFrame, stem: StrPath) -> list[Path]:
    """Write `table` as stem.csv, stem.md and stem.tex (booktabs). A named index is kept."""
    table = table.reset_index(drop=not any(table.index.names))
    base = Path(stem).expanduser()
    rows = [[_text(cell) for cell in row] for row in [table.columns, *table.to_numpy(object)]]

    markdown = ["| " + " | ".join(map(to_markdown, row)) + " |" for row in rows]
    markdown.insert(1, "|" + " --- |" * len(table.columns))
    header, *body = (" & ".join(map(to_latex, row)) + r" \\" for row in rows)
    opening = rf"\begin{{tabular}}{{{'l' * len(table.columns)}}}"
    latex = [opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return [
        write_csv(Path(f"{base}.csv"), table),
        write_atomic(f"{base}.md", "\n".join(markdown) + "\n"),
        write_atomic(f"{base}.tex", "\n".join(latex) + "\n"),
    ]


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return "" if pd.isna(cell) else f"{cell:.3f}"
    return str(redact(str(cell)))
