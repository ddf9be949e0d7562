"""ONNX graphs with the inputs and outputs of each maker's exports, and the descriptions that lie beside them."""

import json

import numpy as np

from tests.support.onnx_samples import onnx

ANY_SIZE = ("height", "width")


def save_named(path, outputs, sides=ANY_SIZE, other_inputs=None, metadata=None):
    """Save a model that always gives these outputs, by name. `other_inputs` has each one's dtype and shape."""
    helper = onnx.helper

    def declare(name, dtype, shape):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    inputs = {"images": (np.float32, [1, 3, *sides]), **(other_inputs or {})}
    graph = helper.make_graph(
        [
            helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(outputs[name]))
            for name in outputs
        ],
        "named",
        [declare(name, *declared) for name, declared in inputs.items()],
        [declare(name, array.dtype, array.shape) for name, array in outputs.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def make_queries(num_logits, count=100):
    """Return `[1, count, num_logits]` and `[1, count, 4]`. Only query 7 finds anything: class 1, in `QUERY_CORNERS`."""
    random = np.random.default_rng(0)
    logits = random.normal(-6, 0.5, (1, count, num_logits))
    boxes = np.dstack([random.uniform(0.3, 0.7, (1, count, 2)), random.uniform(0.05, 0.3, (1, count, 2))])
    logits[0, 7, 1] = 4
    boxes[0, 7] = [0.5, 0.25, 0.2, 0.1]
    return logits.astype(np.float32), boxes.astype(np.float32)


QUERY_CORNERS = np.array([[0.4, 0.2, 0.6, 0.3]])


def write_configs(folder, model_type, settings, **config):
    """Write Hugging Face's description of a model with three labels. Without `settings`, it has no processor."""
    labels = {"0": "van", "1": "bike", "2": "bus"}
    (folder / "config.json").write_text(json.dumps({"model_type": model_type, "id2label": labels, **config}))
    if settings is not None:
        (folder / "preprocessor_config.json").write_text(json.dumps(settings))


def blank(height, width, value=0):
    """Return an RGB image of one gray."""
    return np.full((height, width, 3), value, np.uint8)
