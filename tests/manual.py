"""Take code from the manual, so that tests run what its readers do."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def code_block(start, url="", page="README.md"):
    """The page's first block of code that begins with `start`, aimed at the server at `url`."""
    code = re.search(rf"```\w+\n({start}.*?)\n```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1]
    return code.replace("127.0.0.1:8000", url.removeprefix("http://"))
