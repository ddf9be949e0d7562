"""20,000 requests in every form, half of them spoilt."""

import json
import random
from collections import Counter
from functools import partial

from benchmarks.trials.callers import Bench, Rows, connected, tally, together
from benchmarks.wire_forms import Form
from boxwright_service.examples import EXAMPLES

_CALLERS, _ROUNDS, _EACH = 8, 5, 500
_SPLICES = (b"-", b"0", b"9" * 9, b"[", b'"', b"\xff" * 4, b"null", b"1e38")
_SMALL = [Form(f"/v1/{route}", {}, json.dumps(one).encode()) for route in EXAMPLES for one in EXAMPLES[route].values()]


def _spoilt(form: Form, dice: random.Random) -> Form:
    """Most changes fall among the first bytes, where the structure is."""
    at, new = dice.randrange(1, min(len(form.body), dice.choice([400, 400, 2**30]))), dice.choice(_SPLICES)
    end = at + dice.choice([0, len(new), len(new), len(form.body)])
    return form._replace(body=form.body[:at] + new + form.body[end:], boxes=None)


def rows(bench: Bench) -> Rows:
    def caller(turn: int, number: int) -> list[str]:
        dice, outcomes = random.Random(turn * _CALLERS + number), []
        with connected(server) as send:
            for _ in range(_EACH):
                form = dice.choice(dice.choice([list(bench.forms.values()), _SMALL, _SMALL]))
                form = _spoilt(form, dice) if dice.random() < 0.5 else form
                outcomes.append(bench.verdict(form, send(form)))
        return outcomes

    yield "Requests", "Memory, MiB", "Answers so far"
    outcomes: Counter[str] = Counter()
    with bench.serving() as server:
        for turn in range(_ROUNDS):
            outcomes += together(_CALLERS, partial(caller, turn))
            yield f"{outcomes.total():,}", f"{server.mebibytes('VmRSS'):.0f}", tally(outcomes)
    assert not outcomes.keys() & {"500", "WRONG"}, outcomes
