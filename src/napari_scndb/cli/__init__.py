"""The ``scndb`` command."""


def main() -> None:
    from napari_scndb.cli import commands

    commands.main()
