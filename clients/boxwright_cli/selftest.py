"""`boxwright selftest`, which prints how a back end fares in each check."""

from typing import Annotated

import typer

from boxwright.backends import BackendName, open_backend
from boxwright.devices import WHY_NO_CORE
from boxwright.selftest import run_checks


def selftest(
    backend: Annotated[BackendName, typer.Option(envvar="BOXWRIGHT_BACKEND", help="The back end to check.")] = "auto",
) -> None:
    """Check a back end against known results, and against NumPy."""
    opened = open_backend(backend)
    outcomes = list(run_checks(opened))
    for name, problem in outcomes:
        print(f"FAIL  {name}: {problem}" if problem else f"ok    {name}")
    passed = sum(problem is None for _, problem in outcomes)
    print(f"{passed} of {len(outcomes)} checks pass: {opened.name} on {opened.device}.")
    if WHY_NO_CORE:
        print(WHY_NO_CORE)
    if passed < len(outcomes):
        raise typer.Exit(1)
