"""Finds DICOM files by their content, in folders and in archives. It loads pydicom late."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path

from napari_scndb.errors import InputError
from napari_scndb.io.archives import Packing, StoredFile, Unpacker, packing_of
from napari_scndb.io.dicom.signature import has_preamble, starts_like_dicom
from napari_scndb.io.folders import walk_files

_MAX_NESTING = 3
_TRIED_PER_FOLDER, _TRIED_IN_ALL = 20, 1000


def holds_dicom(path: Path) -> bool:
    """Whether a file, an archive or a folder holds an MR image, or a damaged DICOM file.

    Only the first files of each folder are tried, so the answer is quick for any folder.
    """
    folders = groupby(files_at(path), lambda file: file.parent)
    tried = (file for _, files in folders for file in islice(files, _TRIED_PER_FOLDER))
    files = unpacked(islice(tried, _TRIED_IN_ALL), Unpacker(starts_like_dicom), lambda _: None)
    try:
        return any(map(_is_image, islice(files, _TRIED_IN_ALL)))
    except InputError:
        return False


def _is_image(file: StoredFile) -> bool:
    start = file.start()
    if not starts_like_dicom(start):
        return False
    from napari_scndb.io.dicom.files import NotAnImage, read_image_file

    try:
        read_image_file(file)
    except InputError as error:
        return has_preamble(start) and not isinstance(error, NotAnImage)
    return True


def files_at(path: Path) -> Iterable[Path]:
    return walk_files(path) if path.is_dir() else [path]


def unpacked(
    paths: Iterable[Path], unpacker: Unpacker, on_left_packed: Callable[[Path], object]
) -> Iterator[StoredFile]:
    """The files, with each gzipped one unpacked.

    Zip and tar archives are opened only if no DICOM file lies beside them: there they are backups.
    """
    files: Iterable[StoredFile] = map(StoredFile, paths)
    for depth in range(_MAX_NESTING + 1):
        archives: list[tuple[StoredFile, Packing]] = []
        has_dicom = False
        for file in files:
            start = file.start()
            packing = None if starts_like_dicom(start) else packing_of(file, start)
            if packing == "gzip":
                (file,) = unpacker.files_in(file, packing)
                start = file.start()
            elif packing:
                archives.append((file, packing))
                continue
            has_dicom |= starts_like_dicom(start) and file.path.name != "DICOMDIR"
            yield file
        if has_dicom or depth == _MAX_NESTING:
            break
        files = (member for archive in archives.copy() for member in unpacker.files_in(*archive))
    for archive, _ in archives:
        on_left_packed(archive.path)
