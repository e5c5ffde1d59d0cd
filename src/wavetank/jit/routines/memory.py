"""Loads, stores and atomics on global memory and LDS.

Each tries the whole wave as one contiguous block, then slice by slice, and leaves what remains to a loop over
single lanes. That hands the lanes which are not plainly in bounds to `strays`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from wavetank.jit.function import Loop
from wavetank.jit.records import Failure
from wavetank.jit.routines.library import Body, generates
from wavetank.jit.routines.private import private_access
from wavetank.jit.routines.regions import fail, region_at
from wavetank.jit.routines.strays import serve_scalar, serve_strays
from wavetank.jit.routines.transfer import Transfer, each_lane, slice_of
from wavetank.jit.vectors import concatenate, elements, every, mask_of, shuffle, slice_bits, splat, vector_of
from wavetank.lanes import (
    I64,
    U8,
    U32,
    U64,
    Value,
    constant,
    count_ones,
    maximum,
    minimum,
    select,
    trailing_zeros,
)
from wavetank.semantics.access import Access, ScalarLoad, Space
from wavetank.semantics.addresses import PRIVATE_BASE, SHARED_BASE, is_private

_NOWHERE = 0x7FFF_FFFF  # Triton turns a lane's LDS store off with this address. That is no overrun.

_FEW = 3  # lanes that are quickest served one by one


@dataclass(frozen=True)
class Window:
    """The memory that an access can reach without further checks, which starts at `origin` on the host.

    An offset is safe if `offset + bias`, wrapped to 32 bits, is below `count`.
    """

    origin: Value
    bias: Value
    count: Value

    def place(self, offset: Value) -> Value:
        return self.origin + (offset + self.bias)

    def holds(self, offset: Value, further: int = 0) -> Value:
        """Whether an offset is safe, and so is the one that is `further` on."""
        if further:
            return (offset + self.bias).to(U64) + further < self.count.to(U64)
        return offset + self.bias < self.count


@generates(Access)
def _access(f: Body, access: Access, base: Value, mask: Value, offsets: Value, *rest: Value) -> None:
    with f.when(mask == 0):
        f.leave()
    if access.wide:
        uppers, *rows = rest
        _by_upper_half(f, access, base, mask, offsets, uppers, rows)
        return
    transfer = Transfer(f, access, rest)
    if access.space is Space.PRIVATE:
        private_access(f, transfer, base, mask, offsets)
        return
    first = f.load(offsets + trailing_zeros(mask) * 4, U32)  # the first active lane's offset
    if access.space is Space.GLOBAL:
        window = global_window(f, access, base, first)
    else:
        window = lds_window(f, access, base)
    if access.update is None:
        _whole_wave(f, transfer, window, mask, offsets, first)
        remaining = f.variable(mask)
        with f.when(count_ones(mask) > _FEW):
            if not access.data:
                _scattered(f, transfer, window, mask, offsets, first)
            remaining.set(_by_slice(f, transfer, window, mask, offsets, first))
        mask = remaining.get()
    if access.space is Space.LDS and access.data and access.update is None:
        with f.when(mask == 0):
            f.leave()
        mask &= mask_of(f.load(offsets, U32, f.size) != _NOWHERE)
    _by_lane(f, transfer, window, base, mask, offsets)


def _by_upper_half(
    f: Body, access: Access, base: Value, mask: Value, offsets: Value, uppers: Value, rest: Sequence[Value]
) -> None:
    """Serves 64-bit addresses as 32-bit offsets, once for each upper half among them: nearly always once."""
    remaining = f.variable(mask)
    with f.loop() as loop:
        left = remaining.get()
        upper = _aperture(access, f.load(uppers + trailing_zeros(left) * 4, U32))
        same = _lanes_alike(f, left, _aperture(access, f.load(uppers, U32, f.size)), upper)
        with f.block() as served:
            if access.space is Space.FLAT:
                for space, start in ((Space.LDS, SHARED_BASE), (Space.PRIVATE, PRIVATE_BASE)):
                    with f.when(upper == start >> 32):
                        f.run_or_fail(replace(access, space=space, wide=False), base, same, offsets, *rest)
                        served.leave()
            narrow = replace(access, space=Space.GLOBAL, wide=False, dynamic_stack=False)
            f.run_or_fail(narrow, base + (upper.to(U64) << 32), same, offsets, *rest)
        f.go_if(left == same, loop.end)
        remaining.set(left ^ same)


def _aperture(access: Access, upper: Value) -> Value:
    """Private flat addresses have many upper halves. They are all served as one."""
    return select(is_private(upper), PRIVATE_BASE >> 32, upper) if access.space is Space.FLAT else upper


def _lanes_alike(f: Body, mask: Value, values: Value, wanted: Value) -> Value:
    """Those lanes of a mask that have the wanted value, which is nearly always all of them."""
    lanes = f.variable(mask)
    with f.block() as alike:
        # Branches, so that the host need not wait for the answer before it goes on.
        with f.when(mask == f.full_mask):
            f.go_if(every(values == wanted), alike.end)
        others = mask & mask_of(values != wanted)
        with f.when(others != 0, rare=True):
            lanes.set(mask ^ others)
    return lanes.get()


def global_window(f: Body, access: Access, base: Value, first: Value) -> Window:
    """The part of the first lane's region that 32-bit offsets from `base` can reach."""
    region = region_at(f, base + first.to(U64))
    size = region.fast_writable_size if access.data else region.fast_size
    start = (region.start - base).view(I64)
    lowest = maximum(start, 0)
    beyond = minimum(start + size.view(I64) - (access.size - 1), 0xFFFF_FFFF)
    count = select(size == 0, 0, maximum(beyond - lowest, 0))
    return Window(region.host + (lowest - start), -lowest.to(U32), count.to(U32))


def lds_window(f: Body, access: Access, base: Value) -> Window:
    return Window(f.wave.lds, base.to(U32), maximum(f.wave.lds_size, access.size - 1) - (access.size - 1))


def _whole_wave(
    f: Body, transfer: Transfer, window: Window, mask: Value, offsets: Value, first: Value
) -> None:
    """Serves the access and leaves, if every lane is on and each one's bytes follow the last one's."""
    size = transfer.access.size
    span = (f.size - 1) * size
    with f.block() as attempt:
        f.go_if(mask != f.full_mask, attempt.end)
        f.go_if(f.load(offsets + 4 * (f.size - 1), U32) - first != span, attempt.end)
        f.go_if(~window.holds(first, span), attempt.end)
        steps = elements(range(0, span + 1, size))
        f.go_if(~every(f.load(offsets, U32, f.size) - steps == first), attempt.end)
        start = window.place(first)
        with f.count(f.size, f.width) as lane:
            _contiguous(f, transfer, start + lane * size, lane)
        f.leave()


def _scattered(
    f: Body, transfer: Transfer, window: Window, mask: Value, offsets: Value, first: Value
) -> None:
    """Serves a load by only some of the lanes and leaves, if all are safe. The others repeat the first.

    Deciding slice by slice would cost more, in unpredictable branches.
    """
    size = transfer.access.size
    safe = f.allocate(f.row_size)
    with f.block() as attempt:
        f.go_if(mask == f.full_mask, attempt.end)
        following = f.load(offsets + minimum(trailing_zeros(mask) + 1, f.size - 1) * 4, U32)
        f.go_if(following - first == size, attempt.end)  # most likely contiguous
        highest = splat(constant(0, U32), f.width)
        for lead in range(0, f.size, f.width):
            active = slice_of(f, mask, lead)
            vector = select(active, f.load(offsets + lead * 4, U32, f.width), first) + window.bias
            f.store(safe + lead * 4, vector, volatile=True)
            highest = maximum(highest, vector)
        f.go_if(~every(highest < window.count), attempt.end, rare=True)
        with f.count(f.size, f.width) as lane:
            transfer.slice_loaded(
                lane, _gather(f, transfer, window, safe + lane * 4), slice_of(f, mask, lane)
            )
        f.leave()


def _contiguous(f: Body, transfer: Transfer, place: Value, lane: Value) -> None:
    if transfer.access.data:
        f.store(place, transfer.slice_to_store(lane))
    else:
        transfer.slice_loaded(lane, f.load(place, transfer.unit, f.width * transfer.access.dwords))


def _by_slice(
    f: Body, transfer: Transfer, window: Window, mask: Value, offsets: Value, first: Value
) -> Value:
    """Gives the lanes that it did not serve."""
    access = transfer.access
    remaining = f.variable(constant(0, U64))
    safe = f.allocate(4 * f.width)
    with f.count(f.size, f.width) as lane, f.block() as slice:
        bits = slice_bits(mask, lane, f.width)
        row = offsets + lane * 4
        whole = bits == -1
        if access.data:  # stores stay in lane order, so that the highest lane wins whatever EXEC is
            whole &= remaining.get() == 0
        with f.when(whole):
            _full_slice(f, transfer, window, lane, row, safe, slice)
        f.go_if(bits == 0, slice.end)
        if not access.data:  # the lanes that are off load from the first active lane's offset
            active = slice_of(f, mask, lane)
            vector = select(active, f.load(row, U32, f.width), first)
            with f.when(every(window.holds(vector))):
                f.store(safe, vector + window.bias, volatile=True)
                transfer.slice_loaded(lane, _gather(f, transfer, window, safe), active)
                slice.leave()
        remaining.set(remaining.get() | bits.to(U64) << lane)
    return remaining.get()


def _full_slice(
    f: Body, transfer: Transfer, window: Window, lane: Value, row: Value, safe: Value, slice: Loop
) -> None:
    """Serves a slice whose lanes are all on, and leaves it, if the offsets at `row` are safe."""
    access = transfer.access
    vector = f.load(row, U32, f.width)
    lead = f.load(row, U32)
    span = (f.width - 1) * access.size
    contiguous = every(vector - elements(range(0, span + 1, access.size)) == lead)
    with f.when(contiguous), f.when(window.holds(lead, span)):
        _contiguous(f, transfer, window.place(lead), lane)
        slice.leave()
    if not access.data:
        with f.when(every(vector == lead)), f.when(window.holds(lead)):  # a broadcast
            one = f.load(window.place(lead), transfer.unit, access.dwords)
            transfer.slice_loaded(lane, shuffle(list(range(access.dwords)) * f.width, one))
            slice.leave()
    with f.when(every(window.holds(vector))):
        if access.data:
            for n in range(f.width):
                transfer.lane(lane + n, window.place(f.load(row + 4 * n, U32)))
        else:
            f.store(safe, vector + window.bias, volatile=True)
            transfer.slice_loaded(lane, _gather(f, transfer, window, safe))
        slice.leave()


def _gather(f: Body, transfer: Transfer, window: Window, row: Value) -> Value:
    """Loads a slice. `row` has the offsets with the window's bias added."""
    # Plain loads beat the gather instructions on most hosts. Volatile keeps the offsets' loads plain too.
    places = [window.origin + f.load(row + 4 * n, U32, volatile=True) for n in range(f.width)]
    if transfer.access.dwords == 1:
        return vector_of([f.load(place, transfer.unit) for place in places])
    return concatenate([f.load(place, U32, transfer.access.dwords) for place in places])


def _by_lane(f: Body, transfer: Transfer, window: Window, base: Value, mask: Value, offsets: Value) -> None:
    access = transfer.access
    size = access.size
    strays = f.variable(constant(0, U64))
    with each_lane(f, mask) as lane, f.block() as done:
        offset = f.load(offsets + lane * 4, U32)
        address = transfer.address(base, offset)
        if access.update:
            with f.when(address & size - 1 != 0, rare=True):
                fail(f, Failure.MISALIGNED, address, size, lane, writes=True)
        place = f.variable(window.place(offset))
        with f.when(~window.holds(offset), rare=True), f.block() as elsewhere:
            if access.space is Space.GLOBAL:  # it may be in another region than the first lane
                region = region_at(f, address)
                limit = region.fast_writable_size if access.data else region.fast_size
                inside = address - region.start
                place.set(region.host + inside)
                f.go_if((inside < limit) & (inside + size <= limit), elsewhere.end)
            strays.set(strays.get() | 1 << lane.to(U64))
            done.leave()
        transfer.lane(lane, place.get())
    with f.when(strays.get() != 0, rare=True):
        serve_strays(f, transfer, base, strays.get(), offsets)


@generates(ScalarLoad)
def _scalar_load(f: Body, load: ScalarLoad, address: Value, out: Value) -> None:
    region = region_at(f, address)
    offset = address - region.start
    size = region.size
    if load.size < 4:
        f.store(out, constant(0, U32))
    with f.when((offset >= size) | (offset + load.size > size), rare=True):
        # Compilers widen a scalar load to its natural alignment, and a kernarg load further still.
        dispatch = f.wave.follow("dispatch")
        alignment = 1 << (load.size - 1).bit_length()
        padded = (region.start + size + alignment - 1) & -alignment
        end = select(region.start == dispatch.kernarg, dispatch.kernarg_end, padded)
        serve_scalar(f, address, load.size, out, widened=(offset < size) & (address + load.size <= end))
        f.leave()
    f.store(out, f.load(region.host + offset, U8, load.size))
