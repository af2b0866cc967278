"""Experiments on the one primitive: which transfers run together, and how they are sampled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpupeer._measure.experiments import LOAD_STRIDE_BYTES, Experiment, Mover, Sampling, Transfer
from gpupeer._measure.runner import Inventory
from gpupeer._measure.tasks import MIB
from gpupeer._model.failure import Failure
from gpupeer._model.measure import Op, Pattern, Route
from gpupeer._model.path import MappedBy, Path, Place, place_name

# Local copies must be far larger than the L2 cache, and the driver's staging is a pipeline that
# needs time to fill.
LONG_SAMPLE_US = 4000
# Against opposing traffic a host link swings between two rates, and a sample should span both.
CONTENDED_HOST_SAMPLE_US = 2000
LATENCY_BYTES = 16
SMALL_COPY_SPAN_BYTES = 32 * MIB

COPY_LATENCY = Sampling(max_repeats=100, target_us=8000, tolerance=0.02, lead_in=0)
LOAD_LATENCY = Sampling(
    LOAD_STRIDE_BYTES, 2 * MIB, 2 * MIB, target_us=2000, min_samples=5, tolerance=0.01, lead_in=0
)


class Effort(NamedTuple):
    """What the user fixed. The rest adapts to the link."""

    size: int | None = None
    samples: int | None = None


class Method(NamedTuple):
    engine: Mover = "copy"
    op: Op = "write"
    route: Route = "best"
    pinned: bool = True
    mapping: MappedBy = "peer"


def transfer(
    node: Inventory, source: Place, destination: Place, method: Method
) -> Transfer | Failure:
    """The transfer that moves data this way, or why this node has none."""
    gpus = [end for end in (source, destination) if end != "host"]
    reads = method.op == "read" or method.engine in ("load", "tma_load")
    executor = gpus[-1 if reads else 0]
    is_pair = len(set(gpus)) == 2
    is_direct = is_pair and node.is_direct(*gpus)
    staged = is_pair and (method.route == "staged" or not is_direct)
    pageable = not method.pinned and len(gpus) == 1

    if method.engine.startswith("tma") and (node.visible[executor].compute_capability or ()) < (9,):
        return Failure(
            "unsupported", f"GPU {executor} has no TMA, which needs compute capability 9"
        )
    must_be_direct = method.route == "direct" or method.engine != "copy" or method.mapping != "peer"
    if method.mapping == "vmm" and not all(map(node.has_vmm, gpus)):
        return Failure("unsupported", "the driver cannot share its own allocations on this GPU")
    if staged and not is_direct and must_be_direct:
        return Failure(
            "unsupported", f"{place_name(source)} and {place_name(destination)} lack peer access"
        )
    if (staged or pageable) and method.engine != "copy":
        return Failure("unsupported", "only the copy engine can stage, or take pageable memory")
    return Transfer(
        Path(source, destination, "staged" if staged else "direct", method.mapping),
        executor,
        method.engine,
        pageable,
    )


def in_background(planned: Transfer | Failure) -> Transfer | Failure:
    return planned._replace(background=True) if isinstance(planned, Transfer) else planned


def both_ways(node: Inventory, a: Place, b: Place, method: Method) -> list[Transfer | Failure]:
    there, back = transfer(node, a, b, method), transfer(node, b, a, method)
    # One GPU drives both directions of its host link. In one kernel neither can starve the other.
    if "host" in (a, b) and method.engine == "kernel" and isinstance(back, Transfer):
        back = back._replace(shares_kernel=True)
    return [there, back]


def contending(
    node: Inventory, pattern: Pattern, gpu: int, method: Method
) -> list[Transfer | Failure]:
    """The transfers whose rate is `gpu`'s figure, then those that run against them."""
    others = [other for other in node.gpus if other != gpu]
    timed: Sequence[tuple[Place, Place]]
    against: Sequence[tuple[Place, Place]] = ()
    if pattern == "host_to_all":
        timed, against = [("host", gpu)], [("host", other) for other in others]
    elif pattern == "all_to_host":
        timed, against = [(gpu, "host")], [(other, "host") for other in others]
    elif pattern == "all_to_one":
        timed = [(other, gpu) for other in others]
    else:
        timed = [(gpu, other) for other in others]
    if pattern == "all_to_all":
        against = [(a, b) for a in others for b in node.gpus if a != b]
    return [
        *(transfer(node, a, b, method) for a, b in timed),
        *(in_background(transfer(node, a, b, method)) for a, b in against),
    ]


def bandwidth(transfers: Iterable[Transfer | Failure], effort: Effort) -> Experiment | Failure:
    planned = _experiment(transfers, Sampling(max_repeats=1 if effort.size is None else 64), effort)
    if isinstance(planned, Failure):
        return planned
    planned = replace(planned, is_rate=True)
    if any(
        each.path.is_local or each.path.route == "staged" or each.pageable
        for each in planned.transfers
    ):
        # None of these is one copy engine's work from start to end, so a lead-in gains nothing.
        return planned.sampled(target_us=LONG_SAMPLE_US, lead_in=0)
    if planned.paths[0].is_host_link and planned.paths[1:]:
        return planned.sampled(target_us=CONTENDED_HOST_SAMPLE_US)
    return planned


def latency(planned: Transfer | Failure, effort: Effort) -> Experiment | Failure:
    if isinstance(planned, Transfer) and planned.only_loads:
        return _experiment([planned], LOAD_LATENCY, effort)
    return _experiment([planned], COPY_LATENCY, effort._replace(size=effort.size or LATENCY_BYTES))


def proof(planned: Transfer | Failure, size: int) -> Experiment | Failure:
    """One untimed pass, of which every byte is checked by its owner."""
    return _experiment([planned], Sampling(prove=True), Effort(size))


def _experiment(
    transfers: Iterable[Transfer | Failure], sampling: Sampling, effort: Effort
) -> Experiment | Failure:
    supported = []
    for each in transfers:
        if isinstance(each, Failure):
            return each
        supported.append(each)
    if not supported:
        return Failure("unsupported", "there is no other GPU")
    if size := effort.size:
        span = max(size, min(size * sampling.max_repeats, SMALL_COPY_SPAN_BYTES))
        sampling = sampling._replace(min_size=size, max_size=size, max_span=span)
    if samples := effort.samples:
        sampling = sampling._replace(
            min_samples=samples, max_samples=samples, budget_us=float("inf")
        )
    return Experiment(tuple(supported), sampling)
