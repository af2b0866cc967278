"""Where data comes from and where it goes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

Place = int | Literal["host"]
"""Where memory lives: a CUDA device index, or the host."""

Pair = tuple[Place, Place]  # (source, destination)

MappedBy = Literal["peer", "vmm", "ipc"]
"""How a GPU reaches memory: by peer access, as a driver allocation, or by a CUDA IPC handle."""


class Path(NamedTuple):
    """One direction of a link, by one route. Both ends are the same for one GPU's own work."""

    source: Place
    destination: Place
    route: Literal["direct", "staged"] = "direct"
    mapping: MappedBy = "peer"

    @property
    def ends(self) -> Pair:
        return self.source, self.destination

    @property
    def link(self) -> frozenset[Place]:
        """Its ends without direction or route."""
        return frozenset(self.ends)

    @property
    def gpus(self) -> tuple[int, ...]:
        return gpus_in([self.ends])

    @property
    def back(self) -> Path:
        return self._replace(source=self.destination, destination=self.source)

    @property
    def is_local(self) -> bool:
        return self.source == self.destination

    @property
    def is_host_link(self) -> bool:
        """A copy between GPUs is not one, even if it is staged through the host."""
        return "host" in self.ends

    @property
    def is_between_gpus(self) -> bool:
        return not self.is_local and not self.is_host_link

    def __str__(self) -> str:
        return " to ".join(map(place_name, dict.fromkeys(self.ends)))


def place_name(place: Place) -> str:
    return "host" if place == "host" else f"GPU {place}"


def in_order(pairs: Iterable[Pair]) -> tuple[Pair, ...]:
    return tuple(sorted(set(pairs), key=lambda pair: [-1 if e == "host" else e for e in pair]))


def without_local(pairs: Iterable[Pair]) -> tuple[Pair, ...]:
    return tuple(pair for pair in pairs if pair[0] != pair[1])


def gpus_in(pairs: Iterable[Iterable[Place]]) -> tuple[int, ...]:
    return tuple(sorted({end for ends in pairs for end in ends if end != "host"}))
