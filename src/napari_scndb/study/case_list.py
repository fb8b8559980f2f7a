"""A study's cases, from a folder or a list, and their reconstructions that were made elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from napari_scndb.data.options import YES_NO
from napari_scndb.errors import InputError
from napari_scndb.io.folders import case_paths
from napari_scndb.io.tables import read_table
from napari_scndb.pipeline.cases import Case, OnNote, case_name

MAX_CASES = 5000
_ARRAY_COLUMNS = ("axes", "variable", "domain")
_COLUMNS = {
    "file": ("filename", "filepath", "path", "scan"),
    "volume": (),
    "undersampled": ("accelerated", "subsampled"),
    "reference": ("ref", "reference file", "truth", "ground truth"),
    "lesion_mask": ("lesion mask", "lesion masks", "segmentation"),
    **dict.fromkeys(_ARRAY_COLUMNS, ()),
}


@dataclass(frozen=True)
class MaskedCase(Case):
    """A case whose real lesions are known. Without a mask it has none."""

    lesion_mask: Path | None = None


def read_cases(source: Path, on_note: OnNote, masks_folder: Path | None = None) -> list[Case]:
    """Each child of a folder, or each row of a CSV list with a ``file`` column.

    ``masks_folder`` holds a lesion mask under each case's name.
    """
    if not source.exists():
        raise InputError(f"{source}: no such file or folder")
    if source.is_dir():
        cases = [Case(path) for path in case_paths(source, on_note)]
    else:
        rows = read_table(source, "file", _COLUMNS, on_note, MAX_CASES)
        cases = [_listed_case(source, row) for row in rows]
    if not 0 < len(cases) <= MAX_CASES:
        raise InputError(f"{source}: {len(cases)} cases; a study takes 1 to {MAX_CASES:,}")
    seen = set()
    for case in cases:
        for path in filter(None, (case.path, case.reference)):
            if not path.exists():
                raise InputError(f"{path}: no such file or folder")
        if (identity := (case.path.resolve(), case.volume or 0, case.variable)) in seen:
            raise InputError(f"{source}: {case.path.name} is listed twice")
        seen.add(identity)
    if masks_folder is None:
        return cases
    if isinstance(cases[0], MaskedCase):
        raise InputError(f"{source} lists lesion masks; give no folder of them as well")
    masks = find_counterparts(cases, masks_folder, "lesion mask")
    return [MaskedCase(**vars(c), lesion_mask=mask) for c, mask in zip(cases, masks, strict=True)]


def _listed_case(source: Path, row: dict[str, str]) -> Case:
    name, volume, reference = (row.get(column, "") for column in ("file", "volume", "reference"))
    undersampled = YES_NO.get(row.get("undersampled", "").lower() or "no")
    # A column with blanks comes out of pandas as 1.0, and out of some spreadsheets as 1,00.
    whole, _, decimals = volume.replace(",", ".").partition(".")
    if not name:
        raise InputError(f"{source}: a row names no file")
    if volume and (not whole.isdecimal() or decimals.strip("0")):
        raise InputError(f"{source}: the volume of {name} is '{volume}', not an index")
    if undersampled is None:
        raise InputError(
            f"{source}: undersampled is '{row['undersampled']}' for {name}, not yes or no"
        )
    drawn = row.get("lesion_mask")
    path, truth, mask = (
        source.parent / text.replace("\\", "/") for text in (name, reference, drawn or "")
    )
    axes, variable, domain = (row.get(column) or None for column in _ARRAY_COLUMNS)
    case = Case(
        path,
        int(whole) if volume else None,
        undersampled,
        truth if reference else None,
        axes,
        variable,
        domain,
    )
    return case if drawn is None else MaskedCase(**vars(case), lesion_mask=mask if drawn else None)


def find_counterparts(
    cases: Sequence[Case], folder: Path, what: str = "reconstruction"
) -> list[Path]:
    """The child of ``folder`` that has each case's name, in whatever format.

    Cases that share a name are looked for in a subfolder that is named like their own folder.
    """

    @cache
    def children(parent: Path) -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for path in case_paths(parent, lambda _: None) if parent.is_dir() else ():
            by_name[case_name(path)].append(path)
        return by_name

    uses, found = Counter(case_name(case.path) for case in cases), dict[Path, Case]()
    for case in cases:
        name = case_name(case.path)
        parent = folder if uses[name] == 1 else folder / case.path.absolute().parent.name
        if len(matches := children(parent)[name]) != 1:
            raise InputError(f"{parent} has {len(matches) or 'no'} {what}s named {name}")
        if found.setdefault(matches[0], case) is not case:
            raise InputError(f"{matches[0]} cannot be the {what} of two cases")
    return list(found)
