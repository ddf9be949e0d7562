"""`boxwright selftest`."""

from typing import Annotated

import typer

from boxwright.selftest import run
from boxwright.startup import BackendName, open_backend


def selftest(
    backend: Annotated[BackendName, typer.Option(envvar="BOXWRIGHT_BACKEND", help="The back end to check.")] = "auto",
) -> None:
    """Check a back end against known answers, and each CUDA kernel against NumPy."""
    opened = open_backend(backend)
    outcomes = list(run(opened))
    for name, problem in outcomes:
        print(f"FAIL  {name}: {problem}" if problem else f"ok    {name}")
    passed = sum(problem is None for _, problem in outcomes)
    print(f"{passed} of {len(outcomes)} checks pass: {opened.name} on {opened.device}.")
    if passed < len(outcomes):
        raise typer.Exit(1)
