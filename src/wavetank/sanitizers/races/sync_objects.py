"""Order inside a workgroup through atomics, and through the barrier objects that gfx1250 has in LDS.

As in ThreadSanitizer, each address that waves synchronise through has a sync object, with a vector clock
that it has *published*. An atomic releases straight into that, and whoever reads the address acquires it.
An arrival at a barrier object releases into a second clock, of what has been *gathered*, which is published
only when the barrier's phase completes.

A workgroup has a small hash table of sync objects. Addresses that find no room there share one more.
"""

from dataclasses import dataclass

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import U32, U64, Value, constant, select
from wavetank.sanitizers.races import async_copies, clocks, in_flight
from wavetank.sanitizers.races.async_copies import NO_COPY, CopyQueue
from wavetank.sanitizers.races.cells import each_shadowed_lane
from wavetank.sanitizers.state import SYNC_OBJECTS, group_state, wave_state
from wavetank.semantics.memory.lds import completes_phase
from wavetank.semantics.wave import Routine

_SIZE = 8  # bytes that one sync object stands for, and that a barrier object has
_MOST_PROBES = 8
_FREE = 0  # the key of an unused slot
_SHARED = SYNC_OBJECTS  # the slot after the hash table


@dataclass(frozen=True)
class Arrived(Routine):
    """After an arrival at a barrier object.

    Takes its base, mask and offsets, a row of its counts, and a row of the objects' earlier states.
    """


def forget_all(f: Body) -> None:
    f.store(group_state(f).address_of("sync_keys"), constant(_FREE, U64), SYNC_OBJECTS)


def shared(f: Body) -> Record:
    """Stands for every address that has no sync object of its own."""
    return group_state(f).item("sync_objects", _SHARED)


def find(f: Body, index: Value, *, create: bool) -> Record:
    """The sync object for an offset in LDS or a host address, or else the shared one."""
    group = group_state(f)
    number = index // _SIZE
    key = number << 1 | 1  # which is never _FREE
    found = f.variable(constant(_SHARED, U32))
    with f.block() as search, f.count(_MOST_PROBES) as probe:
        slot = (number.to(U32) + probe) % SYNC_OBJECTS
        key_place = group.address_of("sync_keys") + slot * 8
        if create:
            with f.when(f.load(key_place, U64) == _FREE):
                f.store(key_place, key)
        held = f.load(key_place, U64)
        found.set(select(held == key, slot, _SHARED))
        f.go_if((held == key) | (held == _FREE), search.end)
    return group.item("sync_objects", found.get())


def acquire(f: Body, index: Value) -> None:
    """A release to this address may have gone to either its own sync object or the shared one."""
    for sync_object in (find(f, index, create=False), shared(f)):
        clocks.acquire(f, sync_object.follow("published"))


@generates(Arrived)
def _arrived(
    f: Body, _: Arrived, base: Value, mask: Value, offsets: Value, counts: Value, earlier_states: Value
) -> None:
    state = wave_state(f)
    last_address = f.variable(constant(-1, U64))
    with each_shadowed_lane(f, True, _SIZE, base, mask, offsets) as shadowed:
        sync_object = find(f, shadowed.address, create=True)
        gathered = sync_object.follow("gathered")
        published = sync_object.follow("published")
        with f.when(shadowed.address != last_address.get()):
            last_address.set(shadowed.address)
            _release_arrival(f, gathered)
        earlier_state = f.load(earlier_states + shadowed.lane * 4, U32)
        with f.when(completes_phase(earlier_state, f.load(counts + shadowed.lane * 4, U32))):
            clocks.reset_if_stale(f, published, gathered)
            clocks.join_clock(f, published, gathered)
    state.tick = state.tick + 1
    async_copies.note_barrier(f)
    # Only the arrival that ends a tensor copy can overtake the wave's own stores to LDS.
    with f.when(state.copy_queue == CopyQueue.TENSORS):
        in_flight.record_again(f, in_lds=True)


def _release_arrival(f: Body, gathered: Record) -> None:
    """An arrival that goes through a copy queue covers the copies before it, as well as its wave's clock."""
    state = wave_state(f)
    clocks.release(f, gathered, state.tick)
    with f.when(state.copy_queue == CopyQueue.ASYNC_LOADS):
        async_copies.complete(f, gathered, CopyQueue.ASYNC_LOADS)
    # The CDNA5 manual says that an asynchronous arrival follows earlier tensor copies too (section 11.2.2).
    with f.when(state.copy_queue != NO_COPY):
        async_copies.complete(f, gathered, CopyQueue.TENSORS)
