"""The `gradcore` command. Its flags are public; its Python names are not."""

from gradcore.cli.commands import app


def main() -> None:
    app(prog_name="gradcore")
