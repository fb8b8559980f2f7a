"""Reading the tables that releases wrote."""

import csv
from pathlib import Path


def table(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def assert_table_holds(path, earlier):
    """Every earlier cell is still there; columns may have been added."""
    rows = table(path)
    assert [{name: row[name] for name in earlier[0]} for row in rows] == earlier
