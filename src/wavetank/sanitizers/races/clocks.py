"""Vector clocks: exact for the waves of one cluster, and for the most recent of the others."""

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body
from wavetank.lanes import U32, U64, Value, constant, join, maximum, select
from wavetank.sanitizers.races.epochs import COPY, ENGINE
from wavetank.sanitizers.state import ENGINES, FOREIGN, dispatch_state, wave_state


def join_clock(f: Body, into: Value, other: Value) -> None:
    with f.count(8 * FOREIGN, 8 * f.width) as byte:
        f.store(into + byte, maximum(f.load(into + byte, U64, f.width), f.load(other + byte, U64, f.width)))


def learn(f: Body, clock: Value, number: Value, tick: Value) -> None:
    slot = clock + number % FOREIGN * 8
    f.store(slot, maximum(f.load(slot, U64), join(tick, number)))


def knows(f: Body, clock: Value, number: Value, tick: Value, *, exactly: bool = False) -> Value:
    """A later wave in the slot hides what was known of this one, which then gets the benefit of the doubt."""
    slot = f.load(clock + number % FOREIGN * 8, U64)
    return (slot >= join(tick, number)) & ((slot >> 32 == number.to(U64)) | (not exactly))


def local(view: Record, place: Value) -> Value:
    return view.address_of("local") + place * 4


def clock_of(epoch: Value, place: Value, count: Value) -> Value:
    """Where `local` has the clock that a epoch in LDS is of: its wave's, or that of one of its engines."""
    return place + select(epoch & COPY == COPY, ENGINE.of(epoch).to(U32) * count, 0)


def _clocks(f: Body, waves: Value) -> Value:
    return select(dispatch_state(f).has_engines != 0, waves * (1 + ENGINES), waves)


def reset(f: Body, view: Record, tag: Value, first: Value, count: Value) -> None:
    view.tag, view.first, view.count, view.foreign = tag, first, count, 0
    with f.count(_clocks(f, count), f.width) as place:
        f.store(local(view, place), constant(0, U32), f.width)


def adopt(f: Body, view: Record, model: Record) -> None:
    """Empties a view that an earlier cluster left behind."""
    with f.when(view.tag != model.tag):
        reset(f, view, model.tag, model.first, model.count)


def use_clocks(f: Body, view: Record) -> None:
    with f.when(view.foreign == 0):
        view.foreign = 1
        with f.count(2 * 8 * FOREIGN, 8 * f.width) as byte:
            f.store(view.address_of("seen") + byte, constant(0, U64), f.width)


def refresh(f: Body, view: Record) -> None:
    with f.when(view.foreign != 0):
        join_clock(f, view.address_of("fresh"), view.address_of("seen"))


def merge(f: Body, into: Record, other: Record) -> None:
    """Both are of one cluster."""
    with f.count(_clocks(f, other.count), f.width) as place:
        ticks = (f.load(local(view, place), U32, f.width) for view in (into, other))
        f.store(local(into, place), maximum(*ticks))
    with f.when(other.foreign != 0):
        use_clocks(f, into)
        for name in ("seen", "fresh"):
            join_clock(f, into.address_of(name), other.address_of(name))


def share(f: Body, into: Record, tick: Value) -> None:
    """Adds the wave's own view, and its accesses up to a tick, to one that its cluster shares."""
    state = wave_state(f)
    view = state.follow("view")
    adopt(f, into, view)
    merge(f, into, view)
    own = local(into, state.position)
    f.store(own, maximum(f.load(own, U32), tick))


def export(f: Body, clock: Value, view: Record, number: Value, released: Value) -> None:
    """Puts a wave's view in a clock for other clusters. Of its own ticks, only the released ones go."""
    with f.count(view.count) as place:
        other = view.first + place
        tick = select(other == number, released, f.load(local(view, place), U32))
        with f.when(tick != 0):
            learn(f, clock, other, tick)
    with f.when(view.foreign != 0):
        join_clock(f, clock, view.address_of("seen"))
