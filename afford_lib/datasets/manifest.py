"""Our own format: samples.csv, read as spreadsheets save it."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path

from afford_lib.datasets.samples import Sample
from afford_lib.errors import InputError
from afford_lib.storage.files import write_atomic
from afford_lib.storage.markup import from_cell, to_cell

MANIFEST = "samples.csv"
REQUIRED = ("image", "instruction", "mask")
COLUMNS = (*REQUIRED, "objects", "action", "part")
_TITLE_ROWS = 20


def read_manifest(path: Path) -> list[Sample]:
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
    return write_atomic(path, manifest_bytes(rows))


def manifest_bytes(rows: Iterable[Mapping[str, str]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows([to_cell(row.get(column, "")) for column in COLUMNS] for row in rows)
    return text.getvalue().encode("utf-8-sig")  # the mark is for Excel


def read_table(path: Path, required: tuple[str, ...]) -> list[tuple[str, dict[str, str]]]:
    """Each row below the header, with where it stands. The header is the row naming `required`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8; save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    start, header, delimiter = _find_header(path, text, required)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, number = [], 0
    try:
        for number, raw in enumerate(reader, start=1):
            cells, origin = [cell.strip() for cell in raw], f"{path}, row {number}"
            if number <= start or not any(cells) or [cell.lower() for cell in cells] == header:
                continue
            if any(cells[len(header) :]):
                raise InputError(f"{origin} has more cells than the header; quote the text.")
            row = dict(zip(header, map(from_cell, cells), strict=False))
            if blank := [column for column in required if not row.get(column)]:
                raise InputError(f"{origin} has no {' and no '.join(blank)}.")
            rows.append((origin, row))
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: a quotation mark is out of place.") from error
    return rows


def split_names(cell: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in cell.split(";") if name.strip())


def locate(folder: Path, written: str) -> Path:
    """The file that a cell names. Windows and macOS ignore case and accents' form, so we do."""
    path = folder / written.replace("\\", "/")
    if path.exists() or path.parent == path:
        return path
    parent = locate(path.parent, ".")
    siblings = parent.iterdir() if parent.is_dir() else ()
    matches = [other for other in siblings if _folded(other.name) == _folded(path.name)]
    return matches[0] if len(matches) == 1 else path


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _find_header(path: Path, text: str, required: tuple[str, ...]) -> tuple[int, list[str], str]:
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text[:50_000]), delimiter=delimiter, skipinitialspace=True)
        for number, cells in zip(range(1, _TITLE_ROWS + 1), reader, strict=False):
            header = [cell.strip().lower() for cell in cells]
            if set(required) <= set(header):
                if twice := [name for name in COLUMNS if header.count(name) > 1]:
                    raise InputError(f"{path}, row {number}: the column {twice[0]} comes twice.")
                return number, header, delimiter
    raise InputError(f"{path} has no header row with the columns {', '.join(required)}.")
