"""Read the manual's code blocks and run them, so that the tests do what its readers do.

A fenced block is one of these, and nothing else is allowed:

- `sh` or `python` is an example. A page's shell blocks share one shell, and each Python block is a whole program.
- `text` is what the example before it prints. Spacing is ignored, and `...` stands for anything.
- A block with `title="NAME"` is a file that the reader saves under that name.

An example is left unrun only if its first line is a comment that says it needs Docker, Kubernetes or a GPU.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEFAULT_PORT = "8000"
TIMEOUT_SECONDS = 300

FENCE = re.compile(
    r'^```(?P<language>\w*)(?: title="(?P<title>[^"]+)")?\n(?P<code>.*?)\n```$', re.DOTALL | re.MULTILINE
)
EXCUSE = re.compile(r"# (This needs|These need) (Docker|Kubernetes|a GPU), so the tests do not run (it|them)\.\n")

# A test must not reinstall the package that it is testing, so `pip` does nothing. The trap stops any servers.
SHELL_PRELUDE = """
set -e -o pipefail
pip() { :; }
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
"""


@dataclass
class Block:
    """One fenced block of a page."""

    language: str
    code: str
    line: int
    file_name: str | None
    shown_output: str | None = None

    @property
    def is_example(self):
        """Whether the block is something to run, and not a file to save."""
        return self.language in ("sh", "python") and self.file_name is None

    @property
    def is_run(self):
        """Whether the tests run the block."""
        return self.is_example and not EXCUSE.match(self.code)


def read_blocks(page):
    """Return the page's examples and files in order, each with any output that is shown for it."""
    text = (ROOT / page).read_text("utf-8")
    blocks = []
    for match in FENCE.finditer(text):
        line = text.count("\n", 0, match.start()) + 1
        if match["language"] == "text":
            assert blocks[-1].is_run, f"{page}:{line} shows the output of a block that is not run"
            assert blocks[-1].shown_output is None, f"{page}:{line} shows a second output"
            blocks[-1].shown_output = match["code"]
        else:
            block = Block(match["language"], match["code"], line, match["title"])
            assert block.is_example or block.file_name, f"{page}:{line} is not an example, an output or a file"
            blocks.append(block)
    assert text.count("```") == 2 * len(FENCE.findall(text)), f"{page} has a fence that would be missed"
    return blocks


def code_block(start, page="README.md"):
    """Return the code of the page's first block that begins with `start`."""
    return next(block.code for block in read_blocks(page) if block.code.startswith(start))


def run_blocks(blocks, folder, port):
    """Run the blocks in `folder` as if it were a checkout, with `port` for 8000. Return what each printed, by line."""
    for name in ("examples", "deploy"):
        shutil.copytree(ROOT / name, folder / name)
    steps = [block for block in blocks if block.is_run or block.file_name]
    script = SHELL_PRELUDE + "".join(_to_shell(block, port) for block in steps)
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "BOXWRIGHT_PORT": str(port),
        "BOXWRIGHT_DRAIN_SECONDS": "0",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "COLUMNS": "120",
        "PYTHONUTF8": "1",
        "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "30",  # Beside other tests, Ray's proxy can be slow to start.
    }
    log = folder / "stderr.log"
    with log.open("wb") as stderr:
        shell = subprocess.Popen(
            ["bash", "-c", script], cwd=folder, env=os.environ | environment, stderr=stderr, start_new_session=True
        )
    try:
        shell.wait(TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
    assert shell.returncode == 0, log.read_text("utf-8")
    return {block.line: (folder / f"{block.line}.out").read_text("utf-8") for block in steps}


def _to_shell(block, port):
    """Return the shell commands that carry out a block, and keep what it prints in a file named after its line."""
    code = re.sub(rf"(127\.0\.0\.1:|--port ){DEFAULT_PORT}", rf"\g<1>{port}", block.code)
    if block.file_name:
        command = f"printf '%s\\n' {shlex.quote(code)} > {block.file_name}"
    elif block.language == "python":
        command = f"python -W error::UserWarning -c {shlex.quote(code)}"
    else:
        command = code
    return f"echo 'The block at line {block.line}:' >&2\n{{\n{command}\n}} > {block.line}.out\n"
