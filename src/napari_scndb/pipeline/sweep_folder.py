"""Where a sweep keeps its table, and each finished row with one slice of its result."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import check_output, write_atomically
from napari_scndb.io.reading import reading
from napari_scndb.io.tables import put_row, read_table
from napari_scndb.pipeline.rows import COLUMNS, Row

FORMAT_VERSION = 1
TABLE_COLUMNS = (*COLUMNS, "mask_file", "status", "message", "id")
TABLE_NAME, REPORT_NAME, FIGURE_NAME = "sweep.csv", "report.html", "figure.png"
_STORE, _IDENTITY = ".scndb-sweep", "sweep.json"


class SweepFolder:
    """One folder serves one scan with one set of lesions, under any number of settings."""

    def __init__(
        self, path: Path, identity: dict[str, object], inputs: Iterable[Path], overwrite: bool
    ) -> None:
        self.path, self.table, self._store = path, path / TABLE_NAME, path / _STORE
        identity = {"scndb_sweep_format": FORMAT_VERSION, **identity}
        if path.is_file():
            raise InputError(f"{path} is a file; a sweep needs a folder")
        own = [self.table, path / REPORT_NAME, path / FIGURE_NAME, self._store]
        inputs, difference = list(inputs), self._difference(identity)
        for file in own:
            check_output(file, inputs, overwrite or self._store.exists())
        if difference and not overwrite:
            raise InputError(
                f"{path} holds a sweep with {difference}; choose another folder, or replace it "
                "(--overwrite)"
            )
        if overwrite or not self._store.exists():
            for file in own[:-1]:
                file.unlink(missing_ok=True)
            shutil.rmtree(self._store, ignore_errors=True)
            with write_atomically(self._store, private=True) as draft:
                draft.mkdir()
                (draft / _IDENTITY).write_text(json.dumps(identity))
        listed = read_table(self.table, "id") if self.table.exists() else []
        self._listed = {row["id"] for row in listed if row.get("status") == "done"}

    def stored_row(self, key: str) -> Row | None:
        return json.loads(self._read(key, "row").item()) if self._file(key).exists() else None

    def stored_rows(self) -> list[Row]:
        """Also those of earlier settings, oldest first."""
        files = sorted(self._store.glob("s*.npz"), key=lambda file: file.stat().st_mtime_ns)
        return [row for file in files if (row := self.stored_row(file.stem))]

    def picture(self, key: str) -> NDArray[np.float32]:
        return self._read(key, "picture")

    def store(self, row: Row, picture: NDArray) -> None:
        with write_atomically(self._file(row["id"])) as draft:
            np.savez(draft, row=json.dumps(row).encode(), picture=picture)

    def list_row(self, row: Row) -> None:
        if row["id"] not in self._listed:
            put_row(self.table, TABLE_COLUMNS, row, key="id")

    def _file(self, key: str) -> Path:
        return self._store / f"{key}.npz"

    def _read(self, key: str, name: str) -> NDArray:
        with reading(self._file(key), "a sweep's row"), np.load(self._file(key)) as stored:
            return stored[name]

    def _difference(self, identity: dict[str, object]) -> str | None:
        """What sets the sweep that is here apart from this one."""
        if not self._store.exists():
            return None
        with reading(self._store / _IDENTITY, "a sweep's record"):
            stored = json.loads((self._store / _IDENTITY).read_text())
        words = {
            "scndb_sweep_format": "a newer format",
            "scan": "another scan",
            "reference": "another reference",
            "lesions": "other lesions",
            "slices": "other slices",
        }
        return next((text for key, text in words.items() if stored.get(key) != identity[key]), None)
