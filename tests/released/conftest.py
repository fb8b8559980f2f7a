import shutil
from pathlib import Path

import pytest


@pytest.fixture
def stored(request, tmp_path, monkeypatch):
    """A copy of the test module's ``STORED`` folder to work in, as the current folder."""
    monkeypatch.chdir(shutil.copytree(request.module.STORED, tmp_path / "stored"))
    monkeypatch.setenv("SCNDB_REVIEWS", str(Path.cwd() / "reviews"))
