"""Print results as Markdown."""

from collections.abc import Iterable


def print_table(rows: Iterable[tuple[str, ...]]) -> None:
    """The first row holds the headings."""
    print()
    for index, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if index == 0:
            print("|---|" + "--:|" * (len(row) - 1))


def race_cells(ours: float, theirs: float, target: float | None) -> tuple[str, ...]:
    """Both times, their ratio, and the target with its verdict."""
    verdict = "" if target is None else f"{target:g}" + ", missed" * (theirs / ours < target)
    return (
        f"{ours:.{3 + (ours < 0.1)}f}",
        f"{theirs:.{3 + (theirs < 0.1)}f}",
        f"{theirs / ours:#.3g}".rstrip("."),
        verdict,
    )
