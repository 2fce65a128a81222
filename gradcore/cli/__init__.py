"""The `gradcore` command. Its flags are public; its Python names are not."""

import sys

from gradcore.cli import script


def main() -> None:
    match sys.argv[1:]:
        # A script need not wait for what the other commands import.
        case ["run", path, *arguments] if not path.startswith("-"):
            script.run(path, arguments)
        case _:
            from gradcore.cli.commands import app

            app(prog_name="gradcore")
