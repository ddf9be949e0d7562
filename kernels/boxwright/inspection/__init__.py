"""Guess the spec of heads that have none, and give a hint about heads that do not match theirs.

`grids`, `rows`, `tables` and `class_rows` each propose the specs that the shapes allow, and weigh them by the
`evidence` in the values. `inspect` ranks those guesses, and offers only the ones that pass their `trials`. `hints` puts
the best one into an error message. A guess is only ever shown to the user: `detect` never acts on one.
"""

from boxwright.inspection.evidence import classes_text
from boxwright.inspection.inspect import Candidate, Inspect, InspectResponse, list_unknown_heads
from boxwright.inspection.trials import decodes

__all__ = ["Candidate", "Inspect", "InspectResponse", "classes_text", "decodes", "list_unknown_heads"]
