"""CSV files as spreadsheets save and open them."""

import csv
import errno
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import locked, unused_name, write_atomically
from napari_scndb.io.reading import reading

MAX_TABLE_BYTES, MAX_ROWS = 64 * 2**20, 100_000
_MAX_LINE_LENGTH = 2**16
_MAX_LINES = 2**20 + 1  # a spreadsheet may save all of its empty rows
_MAX_TITLE_ROWS = 100
_FILLERS = {"id", "index", "is", "name", "no", "number", "path"}
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")

_log = logging.getLogger("napari_scndb")

Row = dict[str, str]


def read_table(
    path: Path,
    required: str,
    known: Mapping[str, Collection[str]] | None = None,
    on_note: Callable[[str], object] = lambda _: None,
    max_rows: int = MAX_ROWS,
) -> list[Row]:
    """Rows by lower-case column name. The header is the first row with the ``required`` column.

    Parameters
    ----------
    known
        The columns that the caller reads, each with the other names that people give it. A
        column that seems to mean a missing one is refused; any other is noted and left out.
    """
    with reading(path, "a UTF-8 CSV file"), path.open(encoding="utf-8-sig", newline="") as file:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path}: larger than {MAX_TABLE_BYTES >> 20} MB")
        header, rows = _from_header(file, path, required, known or {required: ()})
        places = _places(path, header, known, on_note)
        table: list[Row] = []
        for cells in rows:
            if not "".join(cells).strip():
                continue
            if len(table) == max_rows:
                raise InputError(f"{path}: more than {max_rows:,} rows")
            if extra := "".join(cells[len(header) :]).strip():
                raise InputError(
                    f"{path}: the row '{cells[0][:40]}' has a cell beyond the header's last, "
                    f"'{extra[:40]}'; put text with a comma in quotes"
                )
            cells += [""] * (len(header) - len(cells))
            table.append({name: cells[place].strip() for name, place in places.items()})
    return table


def write_table(
    path: Path,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, object]],
    *,
    overwrite: bool = True,
) -> None:
    with (
        write_atomically(path, overwrite=overwrite) as draft,
        draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_text, columns))
        writer.writerows([as_text(row.get(name)) for name in columns] for row in rows)


def put_row(path: Path, columns: Sequence[str], row: Mapping[str, object], key: str) -> None:
    """Add ``row`` to a table, or replace the one with its ``key``. Several processes may at once.

    Columns that the user has added stay, after ``columns``.
    """
    with locked(path):
        earlier = read_table(path, key) if path.exists() else []
        rows: dict[str, dict[str, object]] = {old[key]: {**old} for old in earlier}
        # As it will read back.
        name = str(as_text(row[key])).encode(errors="backslashreplace").decode().strip()
        rows[name] = rows.get(name, {}) | {column: row.get(column) for column in columns}
        write_table(path, list(dict.fromkeys([*columns, *(earlier or [{}])[0]])), rows.values())


class GrowingTable:
    """A table that gains a row now and then, and that a spreadsheet may hold open meanwhile."""

    def __init__(
        self,
        path: Path,
        columns: Sequence[str],
        key: str,
        on_note: Callable[[str], object] = _log.warning,
    ) -> None:
        self.path, self.columns, self.key, self.on_note = path, columns, key, on_note
        self._waiting: dict[object, Mapping[str, object]] = {}

    def put(self, row: Mapping[str, object]) -> None:
        """If the table cannot be replaced, the row waits for the next one."""
        was_held = bool(self._waiting)
        self._waiting[row[self.key]] = row
        self._write_waiting()
        if self._waiting and not was_held:
            self.on_note(f"{self.path} is held by another program; close it to get the new rows")

    def finish(self) -> None:
        """Rows that still wait go into a file of their own."""
        self._write_waiting()
        if self._waiting:
            spare = unused_name(self.path, "new")
            write_table(spare, self.columns, self._waiting.values(), overwrite=False)
            self.on_note(f"{self.path} is out of date; the new rows are in {spare.name}")
            self._waiting.clear()

    def _write_waiting(self) -> None:
        for name, row in list(self._waiting.items()):
            try:
                put_row(self.path, self.columns, row, self.key)
            except (OSError, InputError) as error:
                cause = error.__cause__ if isinstance(error, InputError) else error
                if not (self.path.exists() and _is_held(cause)):
                    raise
                return
            del self._waiting[name]


def _is_held(error: BaseException | None) -> bool:
    """Windows denies access to a file that is open elsewhere, and its shares call it busy."""
    return isinstance(error, PermissionError) or getattr(error, "errno", None) == errno.EBUSY


def as_text(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")):
        return value if _NUMBER.fullmatch(value) else f"'{value}"
    return value


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    """From the start, and never more of the file than a table can fill."""
    file.seek(0)
    for number, line in enumerate(iter(partial(file.readline, _MAX_LINE_LENGTH + 1), ""), 1):
        if len(line) > _MAX_LINE_LENGTH:
            raise InputError(f"{path}: line {number} has more than {_MAX_LINE_LENGTH:,} characters")
        if number > _MAX_LINES:
            raise InputError(f"{path}: more than {_MAX_LINES:,} lines")
        yield line


def _from_header(
    file: TextIO, path: Path, required: str, known: Mapping[str, Collection[str]]
) -> tuple[list[str], Iterator[list[str]]]:
    """The header's names, and the rows after it."""
    first_rows = []
    for delimiter in ",;\t":
        rows = csv.reader(_lines(file, path), delimiter=delimiter, skipinitialspace=True)
        for place, row in enumerate(islice(rows, _MAX_TITLE_ROWS)):
            names = [cell.strip().lower() for cell in row]
            if required in names:
                return names, rows
            if place == 0:
                first_rows += names
    meant = {required: known[required]}
    guess = next((name for name in first_rows if _lookalike(name, meant)), None)
    hint = f"; rename '{guess}' if it is that one" if guess else ""
    raise InputError(f"{path}: no column is named '{required}'{hint}")


def _places(
    path: Path,
    header: list[str],
    known: Mapping[str, Collection[str]] | None,
    on_note: Callable[[str], object],
) -> dict[str, int]:
    places = {name: i for i, name in enumerate(header) if name and (not known or name in known)}
    if twice := next((name for name in places if header.index(name) != places[name]), None):
        raise InputError(f"{path}: two columns are named '{twice}'")
    unknown = [name for name in header if name and name not in places]
    missing = {name: others for name, others in (known or {}).items() if name not in places}
    for name in unknown:
        if meant := _lookalike(name, missing):
            raise InputError(
                f"{path}: the column '{name}' looks like '{meant}'; name it so, or give it a "
                "clearly other name if it means something else"
            )
    if unknown:
        columns = "columns" if len(unknown) > 1 else "column"
        on_note(f"{path}: ignored the {columns} {', '.join(unknown)}")
    return places


def _lookalike(name: str, columns: Mapping[str, Collection[str]]) -> str | None:
    """The column that ``name`` misspells, or is another name for."""

    def letters(text: str) -> str:
        return "".join(word for word in re.findall("[a-z]+", text) if word not in _FILLERS)

    meanings = {letters(other): own for own, others in columns.items() for other in (own, *others)}
    close = get_close_matches(letters(name), meanings, n=1, cutoff=0.8)
    return meanings[close[0]] if close else None
