"""Follow the advice in a `bad_shape` message as a user would: by its words alone."""

import json
import re
import warnings
from typing import NamedTuple

from boxwright import BadShapeError, BoxwrightWarning, Detector


class Advice(NamedTuple):
    """What a message says."""

    spec: dict
    """The fields that it gives."""
    to_add: list
    """The fields that it tells the user to add."""
    presets: list
    """The presets that it names as having anchors or priors of the right shape."""
    only_for: str | None
    """The model that it is said to hold for, if it has such a condition."""

    def follow(self, known):
        """Return the spec with what it asks for from among the `known` fields, and with nothing else of theirs."""
        return self.spec | {name: known[name] for name in self.to_add if name in known}


def read_advice(message):
    """Return the advice in a message, or None if it has none."""
    if "This fits" not in message:
        return None
    spec, _ = json.JSONDecoder().raw_decode(message, message.index("{"))
    to_add = re.search(r"Add the model's own (.*?), which", message)
    presets = re.search(r"of the preset (.*?), add", message)
    only_for = re.search(r"only if the model is ([\w-]+)", message)
    return Advice(
        spec,
        re.split(", | and ", to_add[1]) if to_add else [],
        re.findall("'(.*?)'", presets[1]) if presets else [],
        only_for[1] if only_for else None,
    )


def decode_silently(fields, heads):
    """Return what a suggested spec finds in the heads. A warning is an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", BoxwrightWarning)
        return Detector(**fields).detect(heads)


def refuse(fields, heads):
    """Return the message with which a spec refuses the heads' shapes."""
    try:
        Detector(**fields).detect(heads)
    except BadShapeError as error:
        return str(error)
    raise AssertionError(f"{fields} took the heads.")
