"""The packages' order, as the map of the code gives it."""

import ast
import graphlib
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import napari_scndb
import scndb_training

CORE = Path(napari_scndb.__file__).parent
ORDER = [
    *("errors", "physics", "data", "io", "methods", "pipeline"),
    *("display", "review", "study", "gui", "cli"),
]
WINDOWING = {"napari", "qtpy", "magicgui", "pyqtgraph", "PySide6", "PyQt6", "superqt"}


def imported(source):
    """Every dotted name that a module imports, late imports included."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)


def forbidden(package, source):
    allowed = {"__version__", *ORDER[: ORDER.index(package) + 1]}
    for name in imported(source):
        top, inner, *_ = *name.split("."), None
        is_out_of_order = top == "napari_scndb" and inner not in allowed
        is_windowing = top in WINDOWING and package != "gui"
        if is_out_of_order or is_windowing or top in ("scndb_training", ""):
            yield name


def test_a_package_imports_only_those_before_it():
    faults = [
        f"{path.relative_to(CORE)} imports {name}"
        for path in CORE.rglob("*.py")
        if path != CORE / "__init__.py"
        for name in forbidden(
            path.relative_to(CORE).parts[0].removesuffix(".py"), path.read_bytes()
        )
    ]
    assert faults == []


def test_the_check_sees_each_kind_of_fault():
    source = """
import qtpy.QtCore, scndb_training
from napari_scndb import __version__, reconstruct
from napari_scndb.physics import masks
def late():
    from napari_scndb.io import save
"""
    wanted = ["qtpy.QtCore", "scndb_training", "napari_scndb.reconstruct", "napari_scndb.io.save"]
    assert list(forbidden("data", source)) == wanted


def sources():
    """Each module of both packages, by its dotted name."""
    for root in (CORE, Path(scndb_training.__file__).parent):
        for path in root.rglob("*.py"):
            parts = path.relative_to(root.parent).with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__"), path.read_bytes()


def refuse_circles(modules):
    def module_of(name):
        return name if name in modules else name.rpartition(".")[0]

    # The package's own ``__init__`` only names the public API, which it loads on first use.
    graph = {
        name: {module_of(target) for target in imported(source)} - {name}
        for name, source in modules.items()
        if name != "napari_scndb"
    }
    graphlib.TopologicalSorter(graph).prepare()


def test_no_modules_import_each_other_in_a_circle():
    refuse_circles(dict(sources()))
    with pytest.raises(graphlib.CycleError):
        refuse_circles({"p.a": "from p.b import B", "p.b": "def late():\n from p import a"})


def test_no_folder_holds_over_20_modules():
    counts = Counter(name.rpartition(".")[0] for name, _ in sources())
    assert {folder: count for folder, count in counts.items() if count > 20} == {}


def test_no_two_classes_have_one_name():
    nodes = (node for _, source in sources() for node in ast.parse(source).body)
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_slow_libraries_load_only_where_they_are_needed(scan_file, cascade_path, tmp_path):
    script = f"""
import contextlib, io, shutil, sys
from napari_scndb.cli import main
def run(*arguments):
    sys.argv = ["scndb", *arguments]
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            main()
    except SystemExit as stop:
        assert not stop.code
    slow = "torch napari qtpy lightning scndb_training sympy torch._dynamo skimage matplotlib"
    return sorted(set(slow.split()) & set(sys.modules))
scan = {str(scan_file)!r}
run("info", scan)
if shutil.which("bart"):
    run("reconstruct", scan, "-o", "a.h5", "--method", "bart")
print(run("reconstruct", scan, "-o", "b.h5", "--method", "zero-filled"))
print(run("reconstruct", scan, "-o", "c.h5", "--model", {str(cascade_path)!r}))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert printed.split() == ["[]", "['torch']"]
