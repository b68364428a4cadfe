"""The `zonal-ri` command. This module imports little, so that it is soon ready for Ctrl-C."""

from zonal_ri.cli.ending import ending_cleanly, nothing_to_undo


def main(arguments: list[str] | None = None) -> None:
    with ending_cleanly():
        with nothing_to_undo():
            from zonal_ri.cli.commands import app
        app(arguments, prog_name="zonal-ri")
