"""Write requests by hand, spoil them, and check refusals."""

import base64
import copy

from hypothesis import strategies as st

from boxwright.operations import OPERATIONS
from boxwright.protocol.frames import FRAME_MEDIA_TYPE

NMS = {"boxes": [[[0, 0, 1, 1]]], "scores": [[[0.5]]]}
EXAMPLES = {operation.name: operation.examples for operation in OPERATIONS}
FRAME = {"Content-Type": FRAME_MEDIA_TYPE}
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, -1, 4, 2**31 - 1, 2**70, 0.5, 1e-320, 1e38, 1e300, "", "ssd", "none", "\ud800"])
    | st.floats(),
    lambda values: st.lists(values, max_size=4) | st.dictionaries(st.sampled_from(["0", "data", "\udc00"]), values),
    max_leaves=5,
)


def flat(array):
    return {"dtype": array.dtype.name, "shape": array.shape, "data": array.ravel().tolist()}


def in_base64(array):
    return flat(array) | {"data": base64.b64encode(array.tobytes()).decode()}


def assert_refused(response, status, code, field, words):
    assert response.status_code == status, response.text
    assert len(response.content) < 2000
    error = response.json()
    assert (error.keys(), error["code"], error["field"]) == ({"error", "code", "field"}, code, field)
    assert words in error["error"]


def changed(data, request):
    """A copy in which one value, at any depth, is another."""
    parent, key = None, None
    node = request = copy.deepcopy(request)
    while parent is None or (isinstance(node, dict | list) and node and data.draw(st.integers(0, 4))):
        parent, key = node, data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        node = parent[key]
    parent[key] = data.draw(VALUES)
    return request
