"""Serves the lanes of a global or LDS access that are not plainly in bounds.

Where hardware would go on, so does the wave. The lane works on a copy of its bytes, in which those outside
the allocation read as a filler, and only the bytes that are the kernel's own are written back. Each such
access is reported, but for an atomic that a compiler has widened to a dword.
"""

from collections.abc import Callable, Sequence

from wavetank.jit.records import Failure, Record
from wavetank.jit.routines.incidents import NO_LANE
from wavetank.jit.routines.library import Body
from wavetank.jit.routines.reach import Commit, Exchange, Fetch, Survey, first_bytes, new_reach
from wavetank.jit.routines.regions import fail, report
from wavetank.jit.routines.transfer import Transfer, each_lane, slice_of
from wavetank.jit.vectors import mask_of
from wavetank.lanes import U32, U64, Value, constant, minimum, saturating_sub, select, trailing_zeros
from wavetank.semantics.access import Access, Space

_SMALLEST_LDS = 1 << 16  # bytes, of any chip
# Contents to try for a widened atomic's neighbours. Each bit is both set and clear among them, and all are
# ordinary numbers in every float format.
_NEIGHBOURS = (0, 0x3C3C_3C3C, 0xC3C3_C3C3)


def serve_strays(f: Body, transfer: Transfer, base: Value, mask: Value, offsets: Value) -> None:
    access = transfer.access
    size = transfer.access.size
    if access.space is Space.LDS and not access.update:
        mask = _serve_shared_far_address(f, transfer, base, mask, offsets)
    reach = new_reach(f)
    copy = f.allocate(size)
    reach.address = reach.room = 0
    reach.host = copy
    with each_lane(f, mask) as lane, f.block() as done:
        address = transfer.address(base, f.load(offsets + lane * 4, U32))
        # Lanes often follow one another in a row of a strided view, and then one survey serves them all.
        onward = address - reach.address
        # Whether the lane can use memory itself, and needs no copy.
        direct = f.variable(((onward < reach.room) & (onward + size <= reach.room)).to(U32))
        with f.when(direct.get() == 0):
            _survey(f, access, reach, address, lane)
            usable = reach.owned if access.data else reach.present
            direct.set((usable == (1 << size) - 1).to(U32))
            if access.update:
                with f.when(direct.get() == 0):
                    _update_part(f, transfer, reach, lane)
                    done.leave()
            else:
                _report(f, access, reach, lane)
            if not access.data:
                with f.when(direct.get() == 0):
                    f.run_unobserved(Fetch(), reach.place, constant(size, U32), copy)
        transfer.lane(lane, select(direct.get() != 0, reach.host + (address - reach.address), copy))
        if access.data and not access.update:
            with f.when((direct.get() == 0) & (reach.owned != 0)):
                f.run_unobserved(Commit(), reach.place, constant(size, U32), copy)


def serve_scalar(f: Body, address: Value, size: int, out: Value, *, widened: Value) -> None:
    """A scalar load that leaves its allocation. That is no error if a compiler may have `widened` it."""
    reach = new_reach(f)
    faults = f.run_unobserved(Survey(writes=False), address, constant(size, U64), reach.place) != 0
    with f.when(~widened):
        with f.when(faults):
            fail(f, Failure.GLOBAL, address, size, NO_LANE, writes=False)
        _report(f, Access(Space.GLOBAL, size), reach, NO_LANE)
    f.run_unobserved(Fetch(), reach.place, constant(size, U32), out)


def _survey(f: Body, access: Access, reach: Record, address: Value, lane: Value) -> None:
    """Fills in `reach`, or fails."""
    size = access.size
    writes = bool(access.data)
    if access.space is Space.GLOBAL:
        with f.when(f.run_unobserved(Survey(writes), address, constant(size, U64), reach.place) != 0):
            fail(f, Failure.GLOBAL, address, size, lane, writes=writes)
        return
    room = minimum(saturating_sub(f.wave.lds_size.to(U64), address), size)
    if not writes:
        # A dword with any byte beyond the LDS reads as zero. Hardware's LDS never ends inside an aligned one.
        whole_dwords = room & (0 if access.whole else -4)
        room = select(_is_dword(address, size), room, whole_dwords)
    reach.host = f.wave.lds + address
    reach.address = address
    reach.present = reach.owned = first_bytes(room)
    reach.filler = access.shadow or 0
    reach.failure = _lds_failure(f, access, address)


def _lds_failure(f: Body, access: Access, address: Value) -> Value:
    if access.shadow is not None:
        return constant(0, U32)
    far = (address >= _SMALLEST_LDS) & (address >= f.wave.lds_size.to(U64))
    failure = select(far, constant(Failure.LDS_FAR, U32), Failure.LDS)
    return select(f.wave.follow("dispatch").strict != 0, failure, 0)


def _is_dword(address: Value, size: int) -> Value:
    return (address & 3 == 0) & (size == 4)


def _report(f: Body, access: Access, reach: Record, lane: Value | int) -> None:
    failure = reach.failure
    address = reach.address
    if not access.data:
        # Such a load may fetch the first guess for a widened compare-and-swap.
        partial = _is_dword(address, access.size) & (reach.present != 0)
        failure = select(partial & (failure == Failure.OVERRUN), Failure.PARTIAL_DWORD, failure)
        failure = select(partial & (failure == Failure.LDS), Failure.LDS_PARTIAL_DWORD, failure)
    with f.when(failure != 0):
        report(f, failure, address, access.size, lane, writes=bool(access.data))


def _serve_shared_far_address(f: Body, transfer: Transfer, base: Value, mask: Value, offsets: Value) -> Value:
    """Serves at once the lanes with the first one's address, if that is beyond the LDS. Gives the others.

    Kernels clear registers and turn lanes off with such an address, so it must be quick.
    """
    access = transfer.access
    lane = trailing_zeros(mask).to(U32)
    offset = f.load(offsets + lane * 4, U32)
    address = transfer.address(base, offset)
    others = f.variable(mask)
    with f.when(address >= f.wave.lds_size.to(U64)):
        failure = _lds_failure(f, access, address)
        with f.when(failure != 0):
            report(f, failure, address, access.size, lane, writes=bool(access.data))
        alike = mask & mask_of(f.load(offsets, U32, f.size) == offset)
        filler = constant((access.shadow or 0) & transfer.unit.ones, U32)
        for row in transfer.results:
            with f.count(f.size, f.width) as first:
                transfer.store_row(row + first * 4, filler, slice_of(f, alike, first))
        others.set(mask ^ alike)
    return others.get()


def _update_part(f: Body, transfer: Transfer, reach: Record, lane: Value) -> None:
    """An atomic, of which only some bytes are the kernel's own."""
    access = transfer.access
    assert access.update
    size = constant(access.size, U32)
    before, after = f.allocate(access.size), f.allocate(access.size)
    f.run_unobserved(Fetch(), reach.place, size, before)
    with f.block() as judged:  # it is reported, unless it is a byte's or a short's atomic, widened
        if access.size == 4:
            operands = [f.load(row + lane * 4, U32) for row in transfer.data]
            harmless = _spares_neighbours(f, access.update, f.load(before, U32), operands, reach.owned)
            f.go_if(harmless & (reach.owned != 0), judged.end)
        _report(f, access, reach, lane)
    with f.loop() as retry:
        f.store(after, f.load(before, U32, access.dwords))
        transfer.lane(lane, after)
        f.go_if(f.run_unobserved(Exchange(), reach.place, size, after, before) == 0, retry.end)
        f.run_unobserved(Fetch(), reach.place, size, before)


def _spares_neighbours(
    f: Body, update: Callable[..., Value], contents: Value, operands: Sequence[Value], owned: Value
) -> Value:
    """Whether an atomic on a dword leaves the bytes that are not owned alone, whatever they hold."""
    own = constant(0, U32)  # the bits of the owned bytes
    for byte in range(4):
        own |= select(owned.bit(byte), constant(0xFF << 8 * byte, U32), 0)
    # A compare-and-swap does something only if the neighbours are as one of its operands expects. Any other
    # atomic must also not take its result from them, as a maximum of the whole dword would.
    compares = len(operands) > 1
    trials = [constant(neighbours, U32) for neighbours in _NEIGHBOURS]
    if compares:
        trials += operands
    table = f.allocate(4 * len(trials))
    for position, trial in enumerate(trials):
        f.store(table + 4 * position, trial)

    differences = f.variable(constant(0, U32))
    first_result = f.variable(constant(0, U32))
    with f.count(4 * len(trials), 4) as step:
        old = contents & own | f.load(table + step, U32) & ~own
        new = update(old, *operands).bits
        differences.set(differences.get() | (new ^ old) & ~own)
        if not compares:
            first_result.set(select(step == 0, new, first_result.get()))
            differences.set(differences.get() | (new ^ first_result.get()) & own)
    return differences.get() == 0
