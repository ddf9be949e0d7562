"""`make small-install`: run the README's Python under another interpreter, against this one's server."""

import subprocess
import sys

from benchmarks.servers import BOXWRIGHT, serving
from tests.support.manual import code_block

CHECKS = """
from importlib.util import find_spec
from boxwright import ops
from boxwright_client import Client

assert not any(map(find_spec, ["fastapi", "orjson", "PIL", "pydantic", "tomli"])), "the install is not small"
np.testing.assert_allclose(found.boxes, [[270, 140, 370, 340]], rtol=1e-6)
with Client(URL) as client:
    assert client.detect("yolov8", [output], images)[0].boxes.tolist() == found.boxes.tolist()
    assert client.nms(found.boxes[None], found.scores[None, :, None])[0].indices.tolist() == [0]
assert len(ops.nms(found.boxes[None], found.scores[None, :, None], backend="native")[0]) == 1
"""

if __name__ == "__main__":
    with serving([*BOXWRIGHT, "serve"]) as server:
        program = code_block("import numpy") + CHECKS.replace("URL", repr(server.url))
        sys.exit(subprocess.run([sys.argv[1], "-W", "error", "-c", program], check=False).returncode)
