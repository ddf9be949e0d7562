"""Whatever the heads' shapes and values, a spec gives results or a refusal, and so does `inspect`."""

from contextlib import suppress

import numpy as np
import pytest

from boxwright import Detector, InputError, Quantized, ops
from tests.export_samples import EXPORTS
from tests.library.test_grid import PRESETS, SIZE, one_object
from tests.library.test_tables import ENDINGS, spec_for
from tests.samples import pick

CASES = [
    *(case[:2] for case in EXPORTS.values()),
    *((spec_for(name), heads) for name, heads in ENDINGS.items()),
    *(({"preset": name, "input_size": SIZE, "num_classes": 3}, one_object(name)) for name in PRESETS),
    *(({"preset": name, "input_size": SIZE}, one_object(name)) for name in ("yunet", "scrfd", "retinaface")),
    ({"preset": "detr", "num_classes": 4}, [np.ones((1, 100, 4)), np.full((1, 100, 4), 0.5)]),
]


def spoil(random, head):
    axis = random.integers(head.ndim) if head.ndim else None
    odd = pick(random, np.nan, np.inf, -np.inf, 1e30, -1, 0)
    return pick(
        random,
        lambda: head[None],
        lambda: head[..., None],
        lambda: head.squeeze(),
        lambda: head.T,
        lambda: head.ravel(),
        lambda: head.take([], axis),
        lambda: head.take([0], axis),
        lambda: head.repeat(2, axis),
        lambda: np.where(random.random(head.shape) < pick(random, 0.1, 1), odd, head),
        lambda: random.normal(0, pick(random, 1, 300), head.shape).astype(pick(random, "f2", "f4", "i4")),
        lambda: Quantized(random.integers(0, 255, head.shape).astype("u1"), pick(random, 0.004, 3.0), 9),
        lambda: random.integers(0, 255, head.shape).astype("u1"),
    )()


@pytest.mark.filterwarnings("ignore::boxwright.BoxwrightWarning")
@pytest.mark.parametrize("seed", range(6))
def test_spoilt_heads(cpu, seed):
    random, answered = np.random.default_rng(seed), 0
    for spec, heads in CASES:
        same = random.integers(2**32) if pick(random, False, True) else None
        heads = [
            spoil(np.random.default_rng(same or random), one) if same or random.random() < 0.3 else one for one in heads
        ]
        with suppress(InputError):
            answered += bool(Detector(**spec).detect(heads, backend=cpu))
        if random.random() < 0.1:
            assert all(one.why for one in ops.inspect(heads).candidates)
    assert answered
