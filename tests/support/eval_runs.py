"""Run `boxwright eval` in this process, on files that a test writes in the working folder."""

import contextlib
import io
import json
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer
from PIL import Image

from boxwright_cli.evaluate import evaluate

_app = typer.Typer()
_app.command()(evaluate)


class Done(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def figures(self):
        return json.loads(self.stdout)

    @property
    def codes(self):
        return [warning["code"] for warning in self.figures["warnings"]]


def run_eval(line):
    """A refusal is raised as its `BoxwrightError`."""
    stdout = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    stderr = io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = _app([*shlex.split(line), "--no-loss"], standalone_mode=False)
    return Done(status or 0, stdout.buffer.getvalue().decode(), stderr.getvalue())


def ap_of(line):
    return run_eval(f"{line} --json").figures["AP"]


def write(name, content):
    """Write text, bytes, heads as an array, a photo, or else JSON."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    elif isinstance(content, np.ndarray):
        np.savez(path, content)
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path
