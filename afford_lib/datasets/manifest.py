"""Our own format: samples.csv, read as spreadsheets save it."""

import csv
import io
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pandas as pd

from afford_lib.datasets.samples import Sample
from afford_lib.errors import InputError
from afford_lib.storage.files import write_atomic
from afford_lib.storage.markup import from_cell, to_cell

MANIFEST, WORKBOOK = "samples.csv", "samples.xlsx"
REQUIRED = ("image", "instruction", "mask")
COLUMNS = (*REQUIRED, "objects", "action", "part")
HEADER = (",".join(COLUMNS) + "\n").encode("utf-8-sig")  # the mark is for Excel
_TITLE_ROWS = 20


class Locator:
    """Finds the file that a cell names, ignoring case and accents' form as Windows and macOS do."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def __call__(self, folder: Path, written: str) -> Path:
        path = folder / written.replace("\\", "/")
        if path.parent == path or _exists(path):
            return path
        if path.parent not in self._listings:
            parent, listing = self(path.parent, "."), defaultdict(list)
            for other in parent.iterdir() if _exists(parent) and parent.is_dir() else ():
                listing[folded(other.name)].append(other)
            self._listings[path.parent] = listing
        matches = self._listings[path.parent].get(folded(path.name), [])
        return matches[0] if len(matches) == 1 else path


def read_manifest(path: Path) -> list[Sample]:
    locate = Locator()
    return [
        Sample(
            image=locate(path.parent, row["image"]),
            instruction=row["instruction"],
            mask=locate(path.parent, row["mask"]),
            action=row.get("action") or None,
            objects=split_names(row.get("objects", "")),
            part=row.get("part") or None,
            origin=origin,
        )
        for origin, row in read_table(path, REQUIRED)
    ]


def write_manifest(path: Path, rows: Iterable[Mapping[str, str]]) -> Path:
    return write_atomic(path, HEADER + manifest_lines(rows))


def manifest_lines(rows: Iterable[Mapping[str, str]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([to_cell(row.get(column, "")) for column in COLUMNS] for row in rows)
    return text.getvalue().encode()


def read_table(path: Path, required: tuple[str, ...]) -> list[tuple[str, dict[str, str]]]:
    """Each row below the header, with where it stands. The header is the row naming `required`."""
    read = _sheet_rows if path.suffix.lower() == ".xlsx" else _csv_rows
    header: list[str] = []
    rows = []
    for number, raw in enumerate(read(path, required), start=1):
        cells, origin = [_tidy(cell) for cell in raw], f"{path}, row {number}"
        if _is_header(cells, required):
            header = [cell.lower() for cell in cells]
            if twice := [name for name in COLUMNS if header.count(name) > 1]:
                raise InputError(f"{origin}: the column {twice[0]} comes twice.")
        elif header and any(cells):
            if any(cells[len(header) :]):
                raise InputError(f"{origin} has more cells than the header; quote the text.")
            row = dict(zip(header, map(from_cell, cells), strict=False))
            if blank := [column for column in required if not row.get(column)]:
                raise InputError(f"{origin} has no {' and no '.join(blank)}.")
            rows.append((origin, row))
    if not header:
        raise InputError(f"{path} has no header row with the columns {', '.join(required)}.")
    return rows


def split_names(cell: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in cell.split(";") if name.strip())


def _csv_rows(path: Path, required: tuple[str, ...]) -> Iterator[list[str]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8; save it as 'CSV UTF-8' or as .xlsx.") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    for delimiter in ",;\t|":
        start = csv.reader(io.StringIO(text[:50_000]), delimiter=delimiter, skipinitialspace=True)
        if any(
            _is_header(row, required) for _, row in zip(range(_TITLE_ROWS), start, strict=False)
        ):
            break
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 1
    try:
        for row in reader:
            yield row
            number += 1
    except csv.Error as error:
        raise InputError(f"{path}, row {number}: a quotation mark is out of place.") from error


def _sheet_rows(path: Path, required: tuple[str, ...]) -> list[list[str]]:
    try:
        book = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except Exception as error:  # the zip and XML libraries each have their own
        raise InputError(f"Cannot read the workbook {path}: {error}") from error
    sheets = {name: sheet.to_numpy().tolist() for name, sheet in book.items()}
    fitting = [n for n in sheets if any(_is_header(r, required) for r in sheets[n][:_TITLE_ROWS])]
    if len(fitting) > 1:
        raise InputError(f"{path} has several sheets of samples ({', '.join(fitting)}); keep one.")
    return sheets[fitting[0]] if fitting else []


def _is_header(cells: list[str], required: tuple[str, ...]) -> bool:
    return set(required) <= {cell.strip().lower() for cell in cells}


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # a cell that is too long for a name
        return False


def folded(name: str) -> str:
    return _tidy(name).casefold()


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").strip()
