"""Draw the load figures."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from benchmarks.load import Load


def draw_load(loads: Mapping[str, Mapping[int, Load]], path: Path) -> None:
    """`loads` is by form, and then by the number of callers. The first form is the ceiling."""
    figure = Figure((11, 3.8), layout="constrained")
    for column, (axes, title) in enumerate(
        zip(figure.subplots(1, 3), ("Requests a second", "p50, ms", "p99, ms"), strict=True)
    ):
        for at, (name, by_callers) in enumerate(loads.items()):
            values, label = [load[column] for load in by_callers.values()], name.replace("`", "")
            axes.loglog(
                list(by_callers), values, "o-" if at else "o--", color=f"C{at - 1}" if at else "gray", label=label
            )
            axes.set_xticks(list(by_callers))
        axes.set(title=title, xlabel="Callers")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)
