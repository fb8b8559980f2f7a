"""Files inside zip, tar and gzip archives.

They are unpacked end to end into one temporary file that has no name. No path from an archive is
ever created, and the system removes the patient's images even if the program is killed.
"""

import gzip
import io
import mmap
import posixpath
import tarfile
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import IO, Any, BinaryIO, Literal, Self, cast

from napari_scndb.errors import InputError
from napari_scndb.io.folders import MAX_FILES, is_clutter
from napari_scndb.io.reading import reading

MAX_UNPACKED_BYTES = 2**34
# Scans shrink by 2 to 20 times. Small archives of phantoms may shrink by any amount.
MAX_RATIO, ALWAYS_UNPACKED_BYTES = 100, 2**28
_START_BYTES, _CHUNK_BYTES = 512, 2**20

Packing = Literal["zip", "tar", "gzip"]


class _Spool:
    def __init__(self, data: bytes = b"") -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = 0
        self.append(data)

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker cannot open a file without a name, so it gets a copy."""
        return _Spool, (self.read(0, self.size),)

    def append(self, data: bytes) -> None:
        self.size += len(data)
        while data:
            data = data[self._file.write(data) :]

    def read(self, start: int, count: int) -> bytes:
        """Mapped, because threads and forked workers would share the file's position."""
        if count <= 0:
            return b""
        skip = start % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(
            self._file.fileno(), skip + count, access=mmap.ACCESS_READ, offset=start - skip
        ) as view:
            return view[skip:]


class _Span(io.RawIOBase):
    """A stretch of the spool, as a file."""

    name = None

    def __init__(self, spool: _Spool, start: int, size: int) -> None:
        self._spool, self._start, self._size, self._place = spool, start, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = max(0, (0, self._place, self._size)[whence] + offset)
        return self._place

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._place)
        data = self._spool.read(self._start + self._place, count)
        buffer[: len(data)] = data
        self._place += len(data)
        return len(data)


@dataclass(frozen=True, slots=True)
class StoredFile:
    """A file on disk or in an archive. ``path`` names it, and need not exist."""

    path: Path
    archive: Path | None = None
    span: tuple[_Spool, int, int] | None = None

    @property
    def on_disk(self) -> Path:
        return self.archive or self.path

    def open(self) -> BinaryIO:
        return io.BufferedReader(_Span(*self.span)) if self.span else self.path.open("rb")

    def start(self) -> bytes:
        """Enough to tell its format."""
        with reading(self.path, "a readable file"), self.open() as file:
            return file.read(_START_BYTES)


def packing_of(file: StoredFile, start: bytes) -> Packing | None:
    """``tar`` also stands for a gzipped tar, and ``gzip`` for a single gzipped file."""
    packing = _outer_packing(file.path, start)
    if packing == "gzip":
        with reading(file.path, "a gzip file"), file.open() as raw:
            if _outer_packing(file.path, gzip.GzipFile(fileobj=raw).read(_START_BYTES)) == "tar":
                return "tar"
    return packing


def _outer_packing(path: Path, start: bytes) -> Packing | None:
    # Office documents and NumPy's .npz are zip files too.
    if start.startswith((b"PK\3\4", b"PK\5\6")) and path.suffix.lower() in (".zip", ""):
        return "zip"
    if start[257:262] == b"ustar":
        return "tar"
    return "gzip" if start.startswith(b"\x1f\x8b") else None


class Unpacker:
    """Unpacks any number of archives, within one set of limits.

    ``is_wanted`` judges a file by its start. Only the start is kept of the others.
    """

    def __init__(self, is_wanted: Callable[[bytes], bool]) -> None:
        self._is_wanted = is_wanted
        self._n_packed = self._n_unpacked = self._n_files = 0

    @cached_property
    def _spool(self) -> _Spool:
        return _Spool()

    def files_in(self, archive: StoredFile, packing: Packing) -> Iterator[StoredFile]:
        unpack = {"zip": self._unzip, "tar": self._untar, "gzip": self._gunzip}[packing]
        with reading(archive.path, f"a {packing} file"), archive.open() as raw:
            for path, stream in unpack(archive, raw):
                yield self._keep(archive, path, stream)

    def _unzip(self, archive: StoredFile, raw: BinaryIO) -> Iterator[tuple[Path, IO[bytes]]]:
        with zipfile.ZipFile(raw) as folder:
            members = sorted(folder.infolist(), key=lambda member: member.filename)
            paths = [self._path_of(archive, member.filename) for member in members]
            # zipfile stops at a member's stated size.
            self._count(archive, raw.seek(0, io.SEEK_END), sum(m.file_size for m in members))
            for path, member in zip(paths, members, strict=True):
                if path is None or member.is_dir():
                    continue
                if member.flag_bits & 1:
                    raise InputError(f"{archive.path}: it needs a password; unpack it first")
                # It unpacks the other methods without a bound on memory.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise InputError(f"{archive.path}: not packed with deflate; unpack it first")
                with folder.open(member) as stream:
                    yield path, stream

    def _untar(self, archive: StoredFile, raw: BinaryIO) -> Iterator[tuple[Path, IO[bytes]]]:
        stream = self._counted(archive, raw)
        with tarfile.open(fileobj=stream, mode="r|", tarinfo=_WholeHeader) as folder:
            for member in folder:
                path = self._path_of(archive, member.name)
                if member.issym() or member.islnk():
                    base = posixpath.dirname(member.name) if member.issym() else ""
                    self._path_of(archive, posixpath.join(base, member.linkname))
                if member.issparse():
                    self._count(archive, 0, member.size)
                if path and member.isfile():
                    yield path, cast(IO[bytes], folder.extractfile(member))
        while stream.read(_CHUNK_BYTES):  # gzip's checksum comes last
            pass

    def _gunzip(self, archive: StoredFile, raw: BinaryIO) -> Iterator[tuple[Path, IO[bytes]]]:
        yield archive.path, self._counted(archive, raw)

    def _counted(self, archive: StoredFile, raw: BinaryIO) -> IO[bytes]:
        """The unpacked stream. It is counted as it is read, because gzip states no true size."""
        is_gzip = _outer_packing(archive.path, archive.start()) == "gzip"
        source = gzip.GzipFile(fileobj=raw) if is_gzip else raw
        count = self._count

        class Counted(io.RawIOBase):
            def read(self, size: int = -1) -> bytes:
                before, data = raw.tell(), source.read(size)
                count(archive, raw.tell() - before, len(data))
                return data

        return cast(IO[bytes], Counted())

    def _count(self, archive: StoredFile, n_packed: int, n_unpacked: int) -> None:
        self._n_packed += 0 if archive.archive else n_packed
        self._n_unpacked += n_unpacked
        if self._n_unpacked > MAX_UNPACKED_BYTES:
            limit = f"{MAX_UNPACKED_BYTES / 2**30:g} GiB"
        elif self._n_unpacked > ALWAYS_UNPACKED_BYTES + MAX_RATIO * self._n_packed:
            limit = f"{MAX_RATIO} times its size"
        else:
            return
        raise InputError(f"{archive.on_disk}: too large; it unpacks past the limit of {limit}")

    def _path_of(self, archive: StoredFile, name: str) -> Path | None:
        """What messages call a member; None for clutter."""
        self._n_files += 1
        if self._n_files > MAX_FILES:
            raise InputError(f"{archive.on_disk} holds more than the limit of {MAX_FILES:,} files")
        parts = posixpath.normpath(name.replace("\\", "/")).split("/")
        if PureWindowsPath(name).anchor or parts[0] == "..":
            raise InputError(f"{archive.path}: {name[:80]!r} would unpack outside its folder")
        shown = ("".join(filter(str.isprintable, part)) for part in parts)
        return None if any(map(is_clutter, parts)) else archive.path.joinpath(*shown)

    def _keep(self, archive: StoredFile, path: Path, stream: IO[bytes]) -> StoredFile:
        chunk = stream.read(_START_BYTES)
        is_whole = self._is_wanted(chunk) or _outer_packing(path, chunk)
        start = self._spool.size
        while chunk:
            try:
                self._spool.append(chunk)
            except OSError as error:
                place = tempfile.gettempdir()
                raise InputError(
                    f"{archive.on_disk}: cannot unpack it in {place} ({error.strerror})"
                ) from error
            chunk = stream.read(_CHUNK_BYTES) if is_whole else b""
        return StoredFile(path, archive.on_disk, (self._spool, start, self._spool.size - start))


class _WholeHeader(tarfile.TarInfo):
    """tarfile takes a cut or damaged header for the archive's end, which would lose slices."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from error
