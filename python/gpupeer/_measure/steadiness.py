"""How well a cell's samples agree, and how to add to those that do not.

Others' use of the host's memory comes in spells that outlast one visit to a cell. Samples taken at
once all meet the same spell, so a host link's are spread over time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard

from gpupeer._measure.experiments import Experiment
from gpupeer._measure.tasks import Outcome, Task

STEADY_SPREAD = 0.01
FEWEST_VISITS, MOST_VISITS = 3, 7
VISITS_APART_S = 0.09
WATCH_S = 0.55  # about as long as one of nvbandwidth's tests sees of the host
LONG_ENOUGH_US = 100_000  # copies this long average over spells by themselves


def median_and_spread(values: Sequence[float]) -> tuple[float, float]:
    """The spread is the interquartile range over the median."""
    ordered = sorted(values)
    low, median, high = (_quantile(ordered, share) for share in (0.25, 0.5, 0.75))
    return median, (high - low) / median if median else 0


def first_visit(task: Task) -> Task:
    """Kept short if others will follow, or one moment would outvote them."""
    return task.sampled(max_samples=task.sampling.min_samples) if _is_revisited(task) else task


def revisit(task: Task, so_far: Outcome, visits: int) -> Experiment | None:
    """More samples of the same size, for a host link's figure that is not yet known well."""
    times_us = [sample.elapsed_us for sample in so_far.samples]
    if so_far.failure or not _is_revisited(task) or sum(times_us) >= LONG_ENOUGH_US:
        return None
    # Samples inside one spell agree closely, so only several visits can show that a link is steady.
    _, spread = median_and_spread(times_us)
    if visits >= FEWEST_VISITS and spread <= STEADY_SPREAD:
        return None
    return task.sampled(
        min_size=so_far.size,
        max_size=so_far.size,
        max_repeats=so_far.repeats,
        max_samples=task.sampling.min_samples,
        is_warm=True,
    )


def pooled(earlier: Outcome, later: Outcome) -> Outcome:
    """A fault stands, and any other failure costs only the later samples."""
    if later.failure and later.failure.is_fault:
        return later._replace(task=earlier.task)
    if later.failure or (later.size, later.repeats) != (earlier.size, earlier.repeats):
        return earlier
    return earlier._replace(samples=earlier.samples + later.samples)


def _is_revisited(task: Task) -> TypeGuard[Experiment]:
    """A host link's timed experiment, unless the user fixed its number of samples."""
    return (
        isinstance(task, Experiment)
        and task.paths[0].is_host_link
        and not task.sampling.prove
        and task.sampling.min_samples < task.sampling.max_samples
    )


def _quantile(ordered: Sequence[float], fraction: float) -> float:
    """`statistics` would do, but importing it takes as long as measuring a cell."""
    below, rest = divmod(fraction * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + (high - low) * rest
