import pytest

from boxwright import InputError, ops
from tests.recorded import from_paddle
from tests.support.samples import assert_close

SIZES = {"feature_size": {"height": 2, "width": 3}, "image_size": {"height": 60, "width": 90}, "min_sizes": [30]}


@pytest.mark.parametrize(("arguments", "wanted"), from_paddle("prior_box"))
def test_matches_paddle(arguments, wanted):
    for name, value in ops.prior_box(**arguments)._asdict().items():
        assert_close(value, wanted[name], atol=1e-6)


def test_every_back_end_has_it(backend):
    assert ops.prior_box(**SIZES, backend=backend).boxes[1, 2].tolist() == [pytest.approx([2 / 3, 0.5, 1, 1])]


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"min_sizes": []}, "min_sizes", "at least one"),
        ({"max_sizes": [40, 50]}, "max_sizes", "has 2 sizes, but min_sizes has 1"),
        ({"aspect_ratios": [0]}, "aspect_ratios[0]", "at least"),
        ({"aspect_ratios": range(1, 300)}, "aspect_ratios", "at most 256"),
        ({"image_size": [60, 90]}, "image_size", "height and width"),
        ({"feature_size": {"height": 10**5, "width": 10**5}}, "feature_size", "40,000,000,000 values"),
    ],
)
def test_bad_arguments(change, field, words):
    with pytest.raises(InputError) as caught:
        ops.prior_box(**SIZES | change)
    assert caught.value.field == field
    assert words in str(caught.value)
