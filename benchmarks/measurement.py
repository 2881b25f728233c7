"""Timing calls, and a row of the benchmark table."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple


def measure_best_times(
    *calls: Callable[[], object],
    round_count: int = 5,
    budget_seconds: float = math.inf,
    clock: Callable[[], float] = time.process_time,
) -> list[float]:
    """Return the shortest time of each call. They alternate, so that a busy period slows them equally.

    A call runs `round_count` times, but not again once it has used `budget_seconds`.
    """
    durations: list[list[float]] = [[] for _ in calls]
    for _ in range(round_count):
        for call, call_durations in zip(calls, durations, strict=True):
            if sum(call_durations) < budget_seconds:
                start_time = clock()
                call()
                call_durations.append(clock() - start_time)
    return [min(call_durations) for call_durations in durations]


class Measurement(NamedTuple):
    """A cost of hdrbench's beside a peer's.

    `target` is the minimum of `peer_cost / cost` or, with `is_ceiling`, the maximum of `cost / peer_cost`.
    """

    work: str
    peer: str
    cost: float
    peer_cost: float
    target: float | None = None
    unit: str = "s"
    is_ceiling: bool = False

    def format_cells(self) -> list[str]:
        ratio = self.cost / self.peer_cost if self.is_ceiling else self.peer_cost / self.cost
        target = ""
        if self.target:
            is_met = ratio <= self.target if self.is_ceiling else ratio >= self.target
            target = f"{'at most ' if self.is_ceiling else ''}{self.target:g}x{'' if is_met else ', **missed**'}"
        costs = (f"{value:.{3 if value < 1000 else 5}g} {self.unit}" for value in (self.cost, self.peer_cost))
        return [self.work, self.peer, *costs, f"{ratio:.{1 if ratio > 4 else 2}f}x", target]
