"""Where each stepping command is going."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from wavetank.debugger.inspection.frames import Frame
from wavetank.debugger.inspection.symbols import symbols_of
from wavetank.debugger.inspection.threads import Thread


@dataclass
class Goal:
    """It is reached at a mark that `accepts` it, or when the wave has run `count` instructions."""

    thread: Thread
    marks: frozenset[int] = frozenset()
    accepts: Callable[[], bool] = lambda: True
    count: int | None = None
    start: int = field(init=False)  # the wave's count of instructions when it set out

    def __post_init__(self) -> None:
        self.start = self.thread.instructions


def _in_lane(thread: Thread, lane: int) -> bool:
    """Code in which the lane is switched off is passed over."""
    return bool(thread.exec >> lane & 1) or lane not in thread.used_lanes


def instruction(thread: Thread, *, over_calls: bool) -> Goal:
    code = thread.dispatch.job.plan.decode(thread.offset)
    depth = thread.depth
    if over_calls and code and "call" in code.opcode.traits:
        return Goal(thread, frozenset([thread.offset + code.size]), lambda: thread.depth <= depth)
    return Goal(thread, count=thread.instructions + 1)


def line_key(thread: Thread, nesting: int | None = None) -> tuple[object, ...]:
    """What stays the same while a wave is on one line. With `nesting`, its inlined calls are part of it."""
    scopes = symbols_of(thread.dispatch.executable.code).scopes(thread.offset)
    return thread.depth, [scope.line for scope in scopes[: None if nesting is None else nesting + 1]]


def statements(frame: Frame, *, into_calls: bool) -> frozenset[int]:
    symbols = frame.symbols
    thread = frame.thread
    own = (
        symbols.function_range(offset)
        for offset in (frame.offset, *(call.returns_to - 1 for call in thread.calls))
    )
    kernels = {kernel.entry for kernel in symbols.code.kernels.values()} - {thread.dispatch.kernel.entry}
    spans: Iterable[range] = (
        (span for span in symbols.functions if span.start not in kernels) if into_calls else own
    )
    return frozenset(address for span in spans for address in symbols.statements(span))


def line(frame: Frame, lane: int, *, into_calls: bool) -> Goal:
    thread = frame.thread
    symbols = frame.symbols
    nesting = None if into_calls else frame.nesting
    start = line_key(thread, nesting)
    here = symbols.scopes(frame.offset)
    span = symbols.function_range(frame.offset)
    # Marks on the line itself would only slow a loop that stays on it.
    same = {
        address
        for address in symbols.statements(span)
        if [scope.line for scope in symbols.scopes(address)] == [scope.line for scope in here]
        if address != symbols.body(span.start) and not frame.depth
    }

    def accepts() -> bool:
        deeper = not into_calls and thread.depth > frame.depth
        return not deeper and _in_lane(thread, lane) and line_key(thread, nesting) != start

    return Goal(thread, statements(frame, into_calls=into_calls) - same, accepts)


def earlier_lines(frame: Frame, lane: int, *, into_calls: bool) -> Goal:
    thread = frame.thread
    marks = statements(frame, into_calls=into_calls)
    return Goal(thread, marks, lambda: _in_lane(thread, lane) and (into_calls or thread.depth <= frame.depth))


def way_out(frame: Frame) -> Goal:
    thread = frame.thread
    symbols = frame.symbols
    if not frame.nesting:
        back = thread.calls[frame.depth - 1 : frame.depth]
        marks = frozenset(call.returns_to for call in back) or statements(frame, into_calls=True)
        return Goal(thread, marks, lambda: thread.depth < frame.depth)
    assert symbols.debug
    entry = frame.scope.entry

    def outside() -> bool:
        inside = any(scope.entry is entry for scope in symbols.scopes(thread.offset))
        return thread.depth < frame.depth or (thread.depth == frame.depth and not inside)

    ends = {end for _, end in symbols.debug.spans(entry)}
    return Goal(thread, statements(frame, into_calls=False) | ends, outside)


def way_in(frame: Frame) -> Goal:
    """Backwards, to the call."""
    thread = frame.thread
    symbols = frame.symbols
    if frame.nesting or frame.depth > len(thread.calls):
        return way_out(frame)
    back = thread.calls[frame.depth - 1].returns_to
    call = max(start for start, _ in symbols.instructions(symbols.function_range(back - 1).start, back))
    return Goal(thread, frozenset([call]), lambda: thread.depth < frame.depth)
