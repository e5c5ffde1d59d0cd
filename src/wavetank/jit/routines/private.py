"""Private memory. As on hardware, the lanes' dwords alternate, so one offset for all is one row of lanes."""

from wavetank.jit.records import Failure
from wavetank.jit.routines.library import Body
from wavetank.jit.routines.regions import fail, report
from wavetank.jit.routines.transfer import Transfer, each_lane, slice_of
from wavetank.jit.vectors import mask_of
from wavetank.lanes import U32, U64, Value, constant, minimum, saturating_sub, trailing_zeros
from wavetank.semantics.access import Access

# The stacks of a device's waves lie one after another, so an overrun lands in a neighbour's. How many follow
# is not known. An access that ends within this many bytes of the stack is assumed not to fault.
_NEIGHBOURS = 4096


def private_access(f: Body, transfer: Transfer, base: Value, mask: Value, offsets: Value) -> None:
    """Moves whole rows if every lane has one safe offset, as a spill does. Otherwise goes lane by lane."""
    access = transfer.access
    scratch = f.wave.scratch
    limit = f.wave.scratch_size
    if access.update is None:
        first = f.load(offsets + trailing_zeros(mask) * 4, U32)
        offset = first + base.to(U32)
        uniform = mask_of(f.load(offsets, U32, f.size) != first) & mask == 0
        with f.when(uniform & _fits(access, offset, limit) & _is_aligned(access, offset)):
            _rows(f, transfer, scratch + (offset & ~3) * f.size, (offset & 3) * 8, mask)
            f.leave()
    with each_lane(f, mask) as lane:
        _one_lane(f, transfer, scratch, limit, lane, f.load(offsets + lane * 4, U32) + base.to(U32))


def _fits(access: Access, offset: Value, limit: Value) -> Value:
    return offset.to(U64) + access.size <= limit.to(U64)


def _is_aligned(access: Access, offset: Value) -> Value:
    return offset & min(access.size, 4) - 1 == 0


def _one_lane(f: Body, transfer: Transfer, scratch: Value, limit: Value, lane: Value, offset: Value) -> None:
    access = transfer.access
    fits = _fits(access, offset, limit)

    def locate(byte: Value) -> Value:
        position = offset + byte
        return scratch + ((position & ~3) * f.size + lane * 4 + (position & 3))

    with f.block() as done:
        with f.when(~(fits & _is_aligned(access, offset)), rare=True):
            if access.shadow is None:
                with f.when(~fits):
                    _beyond_stack(f, access, offset, lane)
                filler = f.wave.follow("dispatch").pattern
            else:
                filler = constant(access.shadow, U32)
            transfer.by_bytes(lane, locate, minimum(saturating_sub(limit, offset), access.size), filler)
            done.leave()
        transfer.by_bytes(lane, locate, access.size, constant(0, U32), step=min(access.size, 4))


def _beyond_stack(f: Body, access: Access, offset: Value, lane: Value) -> None:
    """A dynamic stack that overflows would lose its return addresses here, so that wave cannot go on."""
    limit = f.wave.scratch_size.to(U64)
    writes = bool(access.data)
    far = offset.to(U64) + access.size > limit + _NEIGHBOURS
    with f.when(far | (limit == 0) | access.dynamic_stack):
        fail(f, Failure.PRIVATE, offset, access.size, lane, writes=writes)
    report(f, Failure.STACK_OVERRUN, offset, access.size, lane, writes=writes)


def _rows(f: Body, transfer: Transfer, start: Value, shift: Value, mask: Value) -> None:
    """Moves the rows from `start` on. A byte or a short lies `shift` bits up in each lane's dword."""
    part = constant(transfer.unit.ones, U32)
    if transfer.unit is U32:
        shift = constant(0, U32)

    def move(lane: Value, active: Value | None) -> None:
        for n in range(transfer.access.dwords):
            place = start + f.row_size * n + lane * 4
            held = f.load(place, U32, f.width)
            if transfer.data:
                new = f.load(transfer.data[n] + lane * 4, U32, f.width)
                transfer.store_row(place, held & ~(part << shift) | (new & part) << shift, active)
            else:
                transfer.store_row(transfer.results[n] + lane * 4, held >> shift & part, active)

    with f.when(mask == f.full_mask):
        with f.count(f.size, f.width) as lane:
            move(lane, None)
        f.leave()
    with f.count(f.size, f.width) as lane:
        move(lane, slice_of(f, mask, lane))
