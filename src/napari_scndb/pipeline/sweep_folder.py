"""Where a sweep keeps its table, and each finished row with one slice of its result."""

import hashlib
import json
import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_scndb.data.options import Options
from napari_scndb.data.volume import Volume
from napari_scndb.errors import InputError
from napari_scndb.io.atomic import check_output, locked, set_aside, write_atomically
from napari_scndb.io.mask_file import read_mask
from napari_scndb.io.reading import reading
from napari_scndb.io.tables import GrowingTable, read_table
from napari_scndb.pipeline.rows import COLUMNS, Row

FORMAT_VERSION = 2
TABLE_COLUMNS = (
    *(*COLUMNS, "placements", "min_contrast", "min_detectability"),
    *("mask_file", "status", "message", "id"),
)
TABLE_NAME, REPORT_NAME, FIGURE_NAME = "sweep.csv", "report.html", "figure.png"
_STORE, _IDENTITY = ".scndb-sweep", "sweep.json"


class SweepFolder:
    """One folder serves one scan with one set of lesions, under any number of settings."""

    def __init__(
        self,
        path: Path,
        identity: dict[str, object],
        volumes: dict[str, Volume | None],
        inputs: Iterable[Path],
        overwrite: bool,
    ) -> None:
        """``volumes`` are those that ``identity`` names, which 0.3.0 knew otherwise."""
        self._volumes = volumes
        self.path, self.table, self._store = path, path / TABLE_NAME, path / _STORE
        self._identity = {"scndb_sweep_format": FORMAT_VERSION, **identity}
        self._rows = GrowingTable(self.table, TABLE_COLUMNS, "id")
        if path.is_file():
            raise InputError(f"{path} is a file; a sweep needs a folder")
        shown, inputs = [self.table, path / REPORT_NAME, path / FIGURE_NAME], list(inputs)
        for file in (*shown, self._store):
            check_output(
                file, inputs, overwrite or self._store.exists(), is_folder=file == self._store
            )
        with locked(self._store):
            difference, is_ours = self._difference(), self._store.exists()
            if difference and not overwrite:
                raise InputError(
                    f"{path} holds a sweep with {difference}; choose another folder, or replace "
                    "it (--overwrite)"
                )
            if overwrite or not is_ours:
                for file in filter(Path.exists, shown):
                    if is_ours:
                        file.unlink()
                    else:
                        logging.getLogger("napari_scndb").warning(set_aside(file))
                with write_atomically(self._store, private=True) as draft:
                    draft.mkdir()
                    (draft / _IDENTITY).write_text(json.dumps(self._identity))
        listed = read_table(self.table, "id") if self.table.exists() else []
        self._listed = {row["id"] for row in listed if row.get("status") == "done"}

    @contextmanager
    def writing(self) -> Iterator[None]:
        """No other sweep takes the folder over within this block, and none has before it."""
        with locked(self._store):
            self._require_own()
            yield

    def stored_row(self, key: str) -> Row | None:
        return json.loads(self._read(key, "row").item()) if self._file(key).exists() else None

    def stored_rows(self) -> list[Row]:
        """Also those of earlier settings, oldest first."""
        files = sorted(self._store.glob("s*.npz"), key=lambda file: file.stat().st_mtime_ns)
        return [row for file in files if (row := self.stored_row(file.stem))]

    def picture(self, key: str) -> NDArray[np.float32]:
        return self._read(key, "picture")

    def store(self, row: Row, picture: NDArray, options: Options) -> None:
        file = options.mask_file
        source = [str(file.resolve()), _mask_checksum(options.mask)] if file else []
        with self.writing(), write_atomically(self._file(row["id"])) as draft:
            np.savez(draft, row=json.dumps(row).encode(), picture=picture, mask_file=source)
        self._listed.discard(row["id"])

    def forget(self, key: str) -> None:
        """For a row that must be made again."""
        self._listed.discard(key)
        with self.writing():
            self._file(key).unlink(missing_ok=True)

    def list_row(self, row: Row) -> None:
        if row["id"] not in self._listed:
            with self.writing():
                self._rows.put(row)

    def finish_table(self) -> None:
        with self.writing():
            self._rows.finish()

    def drop_outdated(self, current: dict[str, Row]) -> None:
        """Forget the earlier rows whose mask file has been edited since."""
        for row in self.stored_rows():
            if row["id"] in current or not row["mask_file"]:
                continue
            if source := self._read(row["id"], "mask_file").tolist():
                is_outdated = _has_changed(Path(source[0]), source[1])
            else:
                is_outdated = any(_shows_another_mask(row, new) for new in current.values())
            if is_outdated:
                with self.writing():
                    self._rows.put(row | {"status": "outdated", "message": "its mask file changed"})
                    self._file(row["id"]).unlink()

    def _file(self, key: str) -> Path:
        return self._store / f"{key}.npz"

    def _read(self, key: str, name: str) -> NDArray:
        with reading(self._file(key), "a sweep's row"), np.load(self._file(key)) as stored:
            values = stored.get(name, np.empty(0))
        self._require_own()
        return values

    def _require_own(self) -> None:
        if self._difference() or not self._store.exists():
            raise InputError(f"another sweep has replaced this one in {self.path}")

    def _difference(self) -> str | None:
        """What sets the sweep that is here apart from this one."""
        if not self._store.exists():
            return None
        stored = stored_identity(self.path)
        if stored.get("scndb_sweep_format") not in range(1, FORMAT_VERSION + 1):
            return "a newer format"
        words = {
            "scan": "another scan",
            "reference": "another reference",
            "lesions": "other lesions",
            "scattered": "other lesions",
            "slices": "other slices",
        }
        return next((text for key, text in words.items() if not self._is_own(key, stored)), None)

    def _is_own(self, key: str, stored: dict[str, object]) -> bool:
        volume = self._volumes.get(key)
        return (
            volume.is_known_as(stored.get(key))
            if volume
            else stored.get(key) == self._identity[key]
        )


def stored_identity(folder: Path) -> dict[str, Any]:
    """Empty if no sweep is there."""
    if not (folder / _STORE).exists():
        return {}
    with reading(folder / _STORE / _IDENTITY, "a sweep's record"):
        return json.loads((folder / _STORE / _IDENTITY).read_text())


def _mask_checksum(mask: object) -> str:
    return hashlib.sha256(np.asarray(mask, bool).tobytes()).hexdigest()


def _has_changed(mask_file: Path, checksum: str) -> bool:
    try:
        return _mask_checksum(read_mask(mask_file)) != checksum
    except (InputError, OSError):  # a file that is gone contradicts no row
        return False


def _shows_another_mask(row: Row, new: Row) -> bool:
    """Release 0.3.0 kept only the mask file's name, but the zero-filled score follows its lines."""
    if any(row[name] != new.get(name) for name in ("status", "mask_file", "simulation", "seed")):
        return False
    is_same = math.isclose(row["zero_filled_nmse"], new["zero_filled_nmse"], rel_tol=1e-4)
    return row["phase_axis"] == new["phase_axis"] and not is_same
