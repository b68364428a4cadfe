"""The `zonal-ri` command. This module imports little, so that it is soon ready for Ctrl-C."""

import sys

from zonal_ri.cli.ending import ending_cleanly, nothing_to_undo


def main(arguments: list[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else arguments
    with ending_cleanly():
        with nothing_to_undo():
            # The watchdog never ends, and the other commands' imports would double its memory.
            if words[:2] == ["karpenter", "watchdog"] and not {"-h", "--help"} & set(words):
                from zonal_ri.cli.watchdog import app
            else:
                from zonal_ri.cli.commands import app
        app(arguments, prog_name="zonal-ri")
