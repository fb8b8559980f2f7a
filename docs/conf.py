"""The site. Build it in the repository's root:  sphinx-build -W -c docs . site

The README is its first page, so the links that work in plain Markdown work there too.
"""

import re
import shutil
from pathlib import Path
from typing import Any

import napari_scndb

project, release = "napari-scndb", napari_scndb.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*", "src/**/CREDITS.md"]
exclude_patterns = [".*", "site", "tests"]
myst_heading_anchors = 4
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
napoleon_attr_annotations = napoleon_google_docstring = False
html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = html_copy_source = False

_FURTHER_PAGES = ["docs/reference", "src/napari_scndb/assets/CREDITS"]


def _add_contents(app: Any, name: str, source: list[str]) -> None:
    """The side bar lists the pages as the README's tables do."""
    if name != root_doc:
        return
    _, *sections = source[0].partition("\n## Documentation\n")[2].split("\n### ")
    for section in sections:
        pages = re.findall(r"^\| \[[^]]+\]\((\S+)\.md\)", section, re.MULTILINE)
        pages += _FURTHER_PAGES if section is sections[-1] else []
        lines = ["```{toctree}", ":hidden:", f":caption: {section.splitlines()[0]}", *pages, "```"]
        source[0] += "\n" + "\n".join(lines) + "\n"


def _keep_colons(app: Any, kind: str, name: str, _: Any, options: Any, lines: list[str]) -> None:
    """Napoleon would take the words before a property's first colon for its type."""
    if kind in ("property", "attribute") and lines:
        lines[0] = f": {lines[0]}"


def _add_index(app: Any, failure: Exception | None) -> None:
    if not failure:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Any) -> None:
    app.connect("source-read", _add_contents)
    app.connect("autodoc-process-docstring", _keep_colons, priority=400)
    app.connect("build-finished", _add_index)
