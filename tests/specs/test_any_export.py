"""Whatever the heads' shapes and values, a spec gives the right results or a refusal, and its advice holds."""

import numpy as np
import pytest

from boxwright import BadShapeError, Detector, InputError, Quantized, ops
from tests.specs.test_grid import PRESETS, SIZE, one_object
from tests.specs.test_tables import ENDINGS, spec_for
from tests.support.advice import decode_silently, read_advice
from tests.support.export_samples import EXPORTS
from tests.support.samples import pick

CASES = [
    *(case[:2] for case in EXPORTS.values()),
    *((spec_for(name), heads) for name, heads in ENDINGS.items()),
    *(({"preset": name, "input_size": SIZE, "num_classes": 3}, one_object(name)) for name in PRESETS),
    *(({"preset": name, "input_size": SIZE}, one_object(name)) for name in ("yunet", "scrfd", "retinaface")),
    ({"preset": "detr", "num_classes": 4}, [np.ones((1, 100, 4)), np.full((1, 100, 4), 0.5)]),
]


def spoil(random, head):
    """Return a spoiled head, and a plain one that means the same."""
    axis = random.integers(head.ndim) if head.ndim else None
    odd_value = pick(random, np.nan, np.inf, -np.inf, 1e30, -1, 0)
    integers = random.integers(0, 255, head.shape).astype("u1")
    scale = pick(random, 1 / 256, 3.0)
    equivalents = [
        (head[None], head),
        (head[..., None], head if head.ndim > 2 else head[..., None]),  # `[K, 4, 1]` is a batch of K, as it stands
        (head.squeeze(), head),
        (Quantized(integers, scale, 9), (integers.astype("f4") - 9) * scale),
    ]
    others = [
        head.T,
        head.ravel(),
        head.take([], axis),
        head.take([0], axis),
        head.repeat(2, axis),
        np.where(random.random(head.shape) < pick(random, 0.1, 1), odd_value, head),
        random.normal(0, pick(random, 1, 300), head.shape).astype(pick(random, "f2", "f4", "i4")),
        integers,
    ]
    return pick(random, *equivalents, *((other, np.ascontiguousarray(other)) for other in others))


def spoil_some(random, heads):
    """Spoil all the heads in one way, or a few in any. Return them, and the plain ones that mean the same."""
    if pick(random, False, True):
        seed = random.integers(2**32)
        pairs = [spoil(np.random.default_rng(seed), head) for head in heads]
    else:
        pairs = [spoil(random, head) if random.random() < 0.3 else (head, head) for head in heads]
    return [spoiled for spoiled, _ in pairs], [plain for _, plain in pairs]


def attempt(detector, heads, backend):
    """Return the detections, or the error with which the heads are rejected."""
    try:
        return detector.detect(heads, backend=backend)
    except InputError as error:
        return error


def assert_same(results, wanted, spec):
    assert len(results) == len(wanted)
    for found, other in zip(results, wanted, strict=True):
        assert np.isfinite(found.boxes).all()
        assert ((found.class_ids >= 0) & (found.class_ids < spec.num_classes)).all()
        np.testing.assert_allclose(found.scores, other.scores, rtol=1e-4)
        # Rounding may order two rows either way if their scores are all but equal.
        np.testing.assert_allclose(np.sort(found.boxes, axis=0), np.sort(other.boxes, axis=0), rtol=1e-3, atol=1e-2)


@pytest.mark.filterwarnings("ignore::boxwright.BoxwrightWarning")
@pytest.mark.parametrize("seed", range(6))
def test_spoiled_heads(cpu, seed):
    """A result is the one that the NumPy back end gives for the plain heads, and an error's advice decodes them."""
    random = np.random.default_rng(seed)
    compared = 0
    for spec, heads in CASES:
        detector = Detector(**spec)
        spoiled, plain = spoil_some(random, heads)
        results = attempt(detector, spoiled, cpu)
        if isinstance(results, BadShapeError):
            advice = read_advice(str(results))
            if advice and not advice.to_add and "needs the prototypes" not in str(results):
                decode_silently(advice.spec, spoiled)
        if isinstance(results, InputError):
            continue
        wanted = attempt(detector, plain, "numpy")
        if isinstance(wanted, InputError):
            assert any(isinstance(head, Quantized) for head in spoiled), wanted  # only quantized ids are rounded
            continue
        assert_same(results, wanted, detector.spec)
        compared += 1
    assert compared >= len(CASES) // 5


@pytest.mark.parametrize("seed", range(6))
def test_what_inspect_offers_for_spoiled_heads_decodes_them(seed):
    random = np.random.default_rng(seed)
    tried = 0
    for _, heads in CASES:
        spoiled, _ = spoil_some(random, heads)
        for candidate in ops.inspect(spoiled).candidates:
            if not candidate.missing:
                decode_silently(candidate.detector, spoiled)
                tried += 1
    assert tried
