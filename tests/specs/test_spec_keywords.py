"""`SpecKeywords` repeats the families' fields for `help()` and for editors, so it must be held equal to them."""

import inspect
from typing import Literal, get_args, get_origin, get_type_hints

import pytest

from boxwright import Detector
from boxwright.specs.parsing import FAMILIES, SpecKeywords
from boxwright.specs.spec import list_field_names

KEYWORDS = get_type_hints(SpecKeywords)


def test_the_keywords_are_the_fields_of_all_the_families():
    assert set(KEYWORDS) == {name for family in FAMILIES.values() for name in list_field_names(family)}


@pytest.mark.parametrize("family", FAMILIES.values())
def test_a_keyword_offers_the_choices_that_its_field_has(family):
    for name, hint in get_type_hints(family).items():
        if get_origin(hint) is Literal and name != "family":
            assert get_args(KEYWORDS[name]) == get_args(hint), name


@pytest.mark.parametrize(("function", "positional"), [(Detector, []), (Detector.from_onnx, ["path"])])
def test_signatures_show_the_keywords(function, positional):
    assert list(inspect.signature(function).parameters) == [*positional, *KEYWORDS]
