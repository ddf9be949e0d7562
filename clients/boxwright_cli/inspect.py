"""`boxwright inspect`."""

import json
import re
import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from boxwright import BadArgumentError, BadShapeError, ops
from boxwright.base.arrays import shape_text
from boxwright.diagnosis.evidence import classes_text
from boxwright.errors import describe_value
from boxwright.operators.inspect import Candidate
from boxwright.specs.files import load_heads
from boxwright_cli.terminal import print_json


def inspect(
    heads: Annotated[Path, Argument(help="The network's outputs, as saved by numpy.savez.", metavar="HEADS.npz")],
    input_size: Annotated[str | None, Option(help="The network's input, if known.", metavar="WIDTHxHEIGHT")] = None,
    as_json: Annotated[bool, Option("--json", help="Print what /v1/inspect answers.")] = False,
) -> None:
    """Say what saved heads could be, and print a spec for each possibility."""
    tensors = load_heads(heads)
    response = ops.inspect(tensors, None if input_size is None else _size(input_size))
    if as_json:
        print_json(response)
        return
    shapes = ", ".join(f"{tensor.dtype} {shape_text(tensor.shape)}" for tensor in tensors)
    if not response.candidates:
        raise BadShapeError(
            f"{heads}: no family has the heads {shapes}{' at that --input-size' * bool(input_size)}. "
            "Save one export's outputs and nothing else, each with its batch axis first."
        )
    print(f"Heads: {shapes}")
    for rank, candidate in enumerate(response.candidates, 1):
        _print_candidate(rank, candidate)
    print("\nSave a spec as a .json file for --detector. Check resize too, which tensors cannot show.")


def _size(text: str) -> dict[str, int]:
    if not (sides := re.fullmatch(r"(\d{1,9})(?:[xX](\d{1,9}))?", text)):
        raise BadArgumentError(
            f"--input-size must be like 640 or 640x384, with the width first, not {describe_value(text)}."
        )
    return {"height": int(sides[2] or sides[1]), "width": int(sides[1])}


def _print_candidate(rank: int, candidate: Candidate) -> None:
    spec, notes = candidate.detector, [candidate.why]
    if candidate.missing:
        notes.append(f"Still to add: {', '.join(candidate.missing)}.")
    if candidate.presets:
        names = " or ".join(map(json.dumps, candidate.presets))
        notes.append(f'If it is the published model, add "preset": {names} for its constants.')
    print(f"\n{rank}. {spec['family']}" + (f", {classes_text(spec['num_classes'])}" if "num_classes" in spec else ""))
    for note in notes:
        print(textwrap.fill(note, 100, initial_indent="   ", subsequent_indent="   ", break_on_hyphens=False))
    print(f"   {json.dumps(spec)}")
