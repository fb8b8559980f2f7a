"""Each page's commands, Python and recipes run in their order, on tiny files and tiny models."""

import re
import runpy
import shlex
import shutil
import sys
import tomllib
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt
from stand_ins import write_stand_ins
from typer.main import get_command

import napari_scndb
from napari_scndb import SliceMethod, open_volumes, reconstruct
from napari_scndb.cli import commands
from napari_scndb.methods.packaged import PACKAGED
from napari_scndb.methods.plugins import GROUP
from scndb_training import cli as training
from scndb_training.federated.config import read_config
from scndb_training.federated.flower.keys import write_site_key
from scndb_training.recipes.presets import load_recipe

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {"scndb": commands, "scndb-train": training}

# Not run here. Their options are still parsed, and their scripts must exist.
TOO_LONG = {
    r"python benchmarks/": "a measurement, most of them on the whole corpus",
    r"python docs/": "it draws the pictures with the packaged weights",
    r"evaluate .*--method grappa,bart": "BART runs 20 times for each scan",
    r"\bpip (install|wheel)|-m venv|apt-get|\\scndb view": "an installation; .ci/run does one",
    r"\.ci/run|/pytest|/ruff|/sphinx-build": ".ci/run itself",
    r"git show": "it needs the whole history, which a shallow clone lacks",
}
RUN_BY_ANOTHER_TEST = {
    r"scndb-train table": "training/evaluation/test_paper_tables.py",
    r"scndb-train benchmark": "training/evaluation/test_benchmark.py",
    r"scndb-train (federate|federation (serve|join))": "training/federated/test_flower.py",
    r"scndb-train federation compare": "training/federated/test_commands.py",
}
# A later option replaces an earlier one.
TINY_SIZE = {
    "sweep": "--placements 1",
    "noise": "--replicas 2",
    "fit": "--steps 1 --devices 1 --workers 0 --recipe tiny.toml",
    "adapt": "--steps 1",
    "split": "--subjects 2,1,1",
    "safety": "--size 8 --protocol R2 --repeats 1",
}
# In running text, a bare name or a usage line is no command.
INLINE_COMMAND = re.compile(
    r"(\w+=\S+ )*(scndb\S* \w+ ([^-A-Z\[]|CORPUS)|scndb-train benchmark"
    r"|python |pip |py |apt-get |xvfb-run -|\.venv|\.ci/)"
)


def snippets(page):
    """Each one's language and text. Every line of a shell block is one."""
    for token in MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8")):
        if token.type == "fence" and token.info == "sh":
            yield from (("sh", line) for line in token.content.replace("\\\n", "").splitlines())
        elif token.type == "fence" and token.info != "text":
            yield token.info, token.content
        for part in token.children or ():
            if part.type == "code_inline" and INLINE_COMMAND.match(part.content):
                yield "sh", part.content


def is_listed(line):
    return any(re.search(pattern, line) for pattern in TOO_LONG | RUN_BY_ANOTHER_TEST)


def check_without_running(words):
    for script in (word for word in words if word.endswith(".py")):
        assert (ROOT / script).exists()
    for place, word in enumerate(words):
        if word in PROGRAMS:
            parser, rest = get_command(PROGRAMS[word].app), words[place + 1 :]
            while hasattr(parser, "commands"):
                parser, rest = parser.commands[rest[0]], rest[1:]
            parser.make_context(word, rest)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, cascade_path):
    folder = tmp_path_factory.mktemp("stand-ins")
    write_stand_ins(folder, cascade_path)
    (folder / "tiny.toml").write_text("batch_pixels = 2000\nskipped_slices = 0")
    return folder


@pytest.fixture
def run_line(stand_ins, tmp_path, monkeypatch, command, cascade_path, paper_path):
    shutil.copytree(stand_ins, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PACKAGED, "default", cascade_path)
    monkeypatch.setitem(PACKAGED, "paper", paper_path)
    for module in ("napari_scndb.io", "napari_scndb.cli.arguments"):
        monkeypatch.setattr(f"{module}.SAMPLE_PATH", tmp_path / "sample.nii")
    monkeypatch.setattr("napari_scndb.sweep", partial(napari_scndb.sweep, placements=1))
    # The windows have tests of their own.
    windows = SimpleNamespace(launch=lambda *_: None, launch_study=read_study)
    monkeypatch.setitem(sys.modules, "napari_scndb.gui.launch", windows)

    def run(line):
        program, *arguments = words = shlex.split(line, comments=True)
        if is_listed(line):
            check_without_running(words)
        elif program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(str(ROOT / arguments[0]))
        else:
            tiny = TINY_SIZE.get(arguments[0], "").split()
            code, _, told = command(PROGRAMS[program].main, *arguments, *tiny)
            assert code == 0, (line, told)
            if "-o" in arguments:
                assert Path(arguments[arguments.index("-o") + 1]).exists()

    return run


def read_study(study, reader):
    for trial in study.trials(reader):
        study.record(reader, trial, answer=study.choices(trial, 0)[0], seconds=1)


def run_python(text, names):
    exec(text, names)
    for value in names.values():
        if isinstance(value, type) and SliceMethod in value.__bases__:
            assert reconstruct(open_volumes("scan.h5")[0], method=value).finished.all()


def read_toml(text):
    settings, file = tomllib.loads(text), Path("settings.toml")
    file.write_text(text)
    if "project" in settings:
        assert settings["project"]["entry-points"][GROUP]
    elif "sites" in settings:
        for name in settings["sites"]:
            Path("scans", name).mkdir(exist_ok=True)
            if "host" in settings:
                write_site_key(Path(f"{name}.key"))
        config = read_config(file, "public_key" if "host" in settings else "data")
        assert list(config.sites) == list(settings["sites"])
    else:
        assert load_recipe("default", settings).steps == settings["steps"]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(snippets(page))], ids=lambda p: p.name
)
def test_a_page_runs(page, run_line):
    if page.name == "federated.md":  # a site's scans are undersampled
        shutil.rmtree("scans")
        shutil.copytree("undersampled", "scans")
    names = {"__name__": __name__}
    for language, text in snippets(page):
        if language == "sh":
            run_line(text)
        elif language == "toml":
            read_toml(text)
        elif not text.startswith(">>>"):  # those are doctests
            assert language == "python"
            run_python(text, names)


def test_every_listed_command_is_in_the_docs_and_every_example_is_run():
    lines = [text for page in PAGES for language, text in snippets(page) if language == "sh"]
    for pattern in TOO_LONG | RUN_BY_ANOTHER_TEST:
        assert any(re.search(pattern, line) for line in lines), pattern
    assert all((ROOT / "tests" / name).exists() for name in RUN_BY_ANOTHER_TEST.values())
    unnamed = {file.name for file in ROOT.glob("examples/*.py") if file.name not in " ".join(lines)}
    assert unnamed == {"own_method.py"}  # methods/test_own.py runs it


@pytest.mark.parametrize(
    "line",
    [
        "scndb reconstruct scan.h5 -o a.h5 --mask none",
        "scndb-train benchmark --fast",
        "python docs/a.py",
    ],
)
def test_a_wrong_command_fails(line, run_line):
    with pytest.raises(Exception, match=r"assert|No such option"):
        run_line(line)
