"""Findings about the host's own copies, fills and frees, in the same words for HIP and HSA.

Each has its allocation's name in its details, by which the session adds the place where that was made.
"""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from wavetank.findings import Finding, Rule
from wavetank.rules.memory import (
    MEMORY_BAD_FREE,
    MEMORY_COPY_AFTER_FREE,
    MEMORY_COPY_OUT_OF_BOUNDS,
    MEMORY_COPY_PROTECTED,
    MEMORY_DOUBLE_FREE,
)
from wavetank.runtime.client.sites import Site
from wavetank.runtime.memory.extents import Extent
from wavetank.runtime.session.session import Session
from wavetank.wording import counted

_REMEMBERED = 1 << 16  # frees; an older one's pointer is still refused, but as one that is in no allocation
_NEAR = 1 << 31  # bytes; further than this from everything, an address is not an overrun of anything


class Access(NamedTuple):
    """One side of a copy, or a fill."""

    address: int
    size: int
    writes: bool

    def __str__(self) -> str:
        return f"{'write' if self.writes else 'read'} of {counted(self.size, 'byte')}"

    def within(self, extent: Extent) -> str:
        return f"{self} at offset {self.address - extent.start:,} of {extent.name}"


class Freed(NamedTuple):
    start: int
    size: int
    name: str
    site: Site

    @property
    def notes(self) -> tuple[str, ...]:
        return (f"{self.name} was freed by {self.site}",)


class Frees:
    """What a process has freed, in the order of its calls. A stream may not have come to the free yet."""

    def __init__(self, session: Session) -> None:
        self._by_start: OrderedDict[int, Freed] = OrderedDict()

    def add(self, extent: Extent, site: Site) -> None:
        self.forget(extent)
        self._by_start[extent.start] = Freed(extent.start, extent.size, extent.name, site)
        if len(self._by_start) > _REMEMBERED:
            self._by_start.popitem(last=False)

    def forget(self, extent: Extent) -> None:
        """It is in use again."""
        self._by_start.pop(extent.start, None)

    def of(self, extent: Extent) -> Freed | None:
        freed = self._by_start.get(extent.start)
        return freed if freed and freed.name == extent.name else None

    def around(self, address: int) -> Freed | None:
        """The latest that held an address. This searches them all, so it is for explaining a mistake."""
        latest_first = reversed(list(self._by_start.values()))
        return next((each for each in latest_first if 0 <= address - each.start < each.size), None)


class Misuse(Exception):
    """Carries a finding to the handler that knows which status to return for it."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def report(session: Session, finding: Finding, site: Site) -> None:
    """The same mistake at two calls is two findings."""
    details = finding.details | {"place": str(site)}
    session.report([replace(finding, source=finding.source or site.source, details=details)], site)


def _misuse(
    rule: Rule, message: str, help: str, about: Extent | None = None, notes: tuple[str, ...] = ()
) -> Misuse:
    details = {"memory_names": [about.name]} if about else {}
    return Misuse(rule.finding(message, help, notes=notes, details=details))


def overrun(access: Access, extent: Extent) -> Misuse:
    message = f"{access.within(extent)}, which has {counted(extent.size, 'byte')}"
    cure = "check the size and the offset, or allocate more"
    return _misuse(MEMORY_COPY_OUT_OF_BOUNDS, message, cure, extent)


def after_free(access: Access, freed: Freed) -> Misuse:
    message = f"{access.within(freed)}, which was freed"
    return _misuse(MEMORY_COPY_AFTER_FREE, message, "free it later", freed, freed.notes)


def stray(access: Access, frees: Frees, live: Iterable[Extent]) -> Misuse:
    """For an address that no live allocation holds."""
    if freed := frees.around(access.address):
        return after_free(access, freed)

    def distance(extent: Extent) -> int:
        return max(extent.start - access.address, access.address - extent.start - extent.size)

    nearest = min(live, key=distance, default=None)
    if nearest and distance(nearest) < _NEAR:
        return overrun(access, nearest)
    message = f"{access} at {access.address:#x}, which is in no allocation"
    return _misuse(MEMORY_COPY_OUT_OF_BOUNDS, message, "pass memory that the runtime allocated or registered")


def unreachable(reason: Exception) -> Misuse:
    """For ordinary memory that the program could not itself have used."""
    return _misuse(MEMORY_COPY_OUT_OF_BOUNDS, str(reason), "check the copy's pointers and size")


def read_only(access: Access, extent: Extent) -> Misuse:
    message = f"{access.within(extent)}, which is read-only"
    return _misuse(MEMORY_COPY_PROTECTED, message, "pass writable memory", extent)


def not_accessible(access: Access, extent: Extent) -> Misuse:
    message = f"{access.within(extent)}, which no device has been given access to"
    return _misuse(MEMORY_COPY_PROTECTED, message, "call hipMemSetAccess after hipMemMap", extent)


def double_free(freed: Freed) -> Misuse:
    message = f"{freed.name} has been freed already"
    return _misuse(MEMORY_DOUBLE_FREE, message, "free it once", freed, freed.notes)


def bad_free(address: int, holder: Extent | None, frees: Frees) -> Misuse:
    """For a pointer that is not the start of anything live."""
    freed = None if holder else frees.around(address)
    if freed and freed.start == address:
        return double_free(freed)
    if around := holder or freed:
        message = f"the pointer to free is {counted(address - around.start, 'byte')} into {around.name}"
    else:
        message = f"the pointer to free, {address:#x}, is in no allocation"
    return _misuse(MEMORY_BAD_FREE, message, "pass the pointer exactly as it was returned", around)


def bad_handle(handle: int) -> Misuse:
    message = f"the handle to release, {handle:#x}, is not that of an allocation"
    return _misuse(MEMORY_BAD_FREE, message, "pass the handle exactly as it was returned")


def wrong_kind(extent: Extent, kind: str) -> Misuse:
    message = f"{extent.name} is {kind}, which this call does not free"
    return _misuse(MEMORY_BAD_FREE, message, "use the call that matches the one that made it", extent)


def wrong_size(extent: Extent, size: int) -> Misuse:
    message = f"the size to free is {size:,}, but {extent.name} has {counted(extent.size, 'byte')} there"
    return _misuse(MEMORY_BAD_FREE, message, "pass the size that was reserved or mapped", extent)
