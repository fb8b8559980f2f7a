"""CSV files as spreadsheets save and open them."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import write_atomically
from napari_scndb.io.reading import reading

MAX_TABLE_BYTES = 64 * 2**20


def read_table(path: Path, required: str) -> list[dict[str, str]]:
    """Rows by lower-case column name. The header is the first row with the ``required`` column."""
    with reading(path, "a UTF-8 CSV file"):
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path}: larger than {MAX_TABLE_BYTES >> 20} MB")
        text = path.read_text("utf-8-sig")
        for delimiter in ",;\t":
            rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for row in rows:
                names = [cell.strip().lower() for cell in row]
                if required in names:
                    filled = (row for row in rows if any(cell.strip() for cell in row))
                    return [dict(zip(names, map(str.strip, row), strict=False)) for row in filled]
    raise InputError(f"{path}: no column is named '{required}'")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    with (
        write_atomically(path) as draft,
        draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([as_text(row.get(name)) for name in columns] for row in rows)


def as_text(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula else value
