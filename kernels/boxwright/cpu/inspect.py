"""`inspect`. It reads only a sample, so every back end uses this."""

from boxwright.calls.inspect import Candidate, Inspect, InspectResponse
from boxwright.inspection import ranked


def inspect(call: Inspect) -> InspectResponse:
    return InspectResponse(
        tuple(
            Candidate(guess.fields, " ".join(guess.reasons), tuple(guess.missing), tuple(guess.presets))
            for guess in ranked(call.heads, call.input_size)
        )
    )
