"""The commands, and the one place where an error becomes a message and an exit status."""

import logging
import sys
from typing import Annotated

import typer

from boxwright import BoxwrightError, __version__
from boxwright_cli.demo import demo
from boxwright_cli.detect import detect
from boxwright_cli.evaluation.command import evaluate
from boxwright_cli.inspect import inspect
from boxwright_cli.predict import predict
from boxwright_cli.ready import ready
from boxwright_cli.selftest import selftest
from boxwright_cli.serve import serve, serve_ray
from boxwright_cli.terminal import escape_controls

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (predict, serve, serve_ray, detect, inspect, evaluate, demo, selftest, ready):
    app.command("eval" if command is evaluate else None)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _boxwright(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Turn a detector's raw tensors into boxes and scores."""


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # a label may be in any script
    logging.basicConfig(format="%(levelname)s: %(message)s")
    try:
        app(prog_name="boxwright")
    except BoxwrightError as error:
        sys.exit(f"boxwright: {escape_controls(str(error))}")
