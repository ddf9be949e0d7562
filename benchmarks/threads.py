"""Time `detect` on one thread and on two, beside two processes, which show what the machine allows."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

from benchmarks import workloads
from benchmarks.measure import milliseconds, on_one_core
from benchmarks.tables import print_table
from boxwright import Detector

_CALLS_A_THREAD = 500

_held_calls: list[Callable[[], object]] = []
"""Each process has its own, so that no heads are sent while the clock runs."""


def _rows(heads: workloads.Workloads) -> Iterator[tuple[str, ...]]:
    """Each thread has a core and heads of its own, and they share a detector."""
    yield "`detect` on threads", "Calls a second on 1", "Growth on 2", "Growth on 2 processes"
    for name, workload, batch, threshold in (
        ("640 px", heads.large, 1, 0.25),
        ("640 px", heads.large, 1, 0.001),
        ("640 px, batch 4", heads.large, 4, 0.25),
        ("320 px", heads.small, 1, 0.25),
    ):
        detect = partial(Detector(**workload.spec).detect, score_threshold=threshold, multi_label=True, clip=False)
        calls = [partial(detect, [head.repeat(batch, axis=0) for head in workload.heads]) for _ in range(2)]
        _hold_calls(calls)
        with (
            ProcessPoolExecutor(2, initializer=_hold_calls, initargs=(calls,)) as processes,
            ThreadPoolExecutor(2) as threads,
        ):
            on_processes, one, two = milliseconds(
                *(partial(_call_at_once, pool, count) for pool, count in ((processes, 2), (threads, 1), (threads, 2))),
                turns=4,
            )
        rate, growths = 1000 * _CALLS_A_THREAD / one, (f"{2 * one / time:.2f}" for time in (two, on_processes))
        yield f"{name}, threshold {threshold}", f"{rate:,.0f}", *growths


def _hold_calls(calls: Sequence[Callable[[], object]]) -> None:
    _held_calls[:] = calls


def _repeat_call(position: int) -> None:
    with on_one_core(position):
        for _ in range(_CALLS_A_THREAD):
            _held_calls[position]()


def _call_at_once(pool: Executor, count: int) -> None:
    list(pool.map(_repeat_call, range(count)))


if __name__ == "__main__":
    print_table(_rows(workloads.from_command_line(__doc__)[1]))
