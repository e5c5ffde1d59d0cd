"""The calls on signals that need the server. Loads, stores and atomics are in `native`."""

from collections.abc import Callable, Iterable, Sequence
from ctypes import c_int32, c_int64, c_uint64
from dataclasses import dataclass

from wavetank.runtime.call import Call
from wavetank.runtime.declarations import c_name
from wavetank.runtime.hsa.base import (
    UINT32_MAX,
    UINT64_MAX,
    api,
    array,
    load_array,
    load_handles,
    look_up,
    require,
)
from wavetank.runtime.hsa.enums import Code, Condition, SignalKind
from wavetank.runtime.hsa.processor import Step
from wavetank.runtime.hsa.signal_store import Signal, condition_of, holds
from wavetank.runtime.hsa.state import Runtime, runtime
from wavetank.runtime.hsa.structs import hsa_amd_profiling_dispatch_time_t
from wavetank.runtime.table import Byte, Int, Long, Ptr, Size, Status, UInt

_TIMED_OUT = UINT32_MAX  # what a wait for several signals returns then
_BOOL = 0xFF  # the bits of a result that a C function which returns bool has set
_RELATIONS = {
    Condition.EQ: "equal to",
    Condition.NE: "other than",
    Condition.LT: "below",
    Condition.GTE: "at least",
}


@api.function()
def hsa_signal_create(call: Call, value: Long, count: UInt, consumers: Ptr, out: Ptr) -> None:
    state = runtime(call)
    require(out, consumers or not count)
    require(len(set(load_handles(call, consumers, count))) == count)
    call.store(out, c_uint64(state.processor.signals.create(value).handle))


@api.function()
def hsa_amd_signal_create(
    call: Call, value: Long, count: UInt, consumers: Ptr, _kind: Size, out: Ptr
) -> None:
    hsa_signal_create(call, value, count, consumers, out)


@api.function()
def hsa_signal_destroy(call: Call, handle: Ptr) -> None:
    signals = runtime(call).processor.signals
    require(handle)
    require(signals.get(handle).kind == SignalKind.USER, otherwise=Code.INVALID_SIGNAL)
    signals.destroy(handle)


@api.function()
def hsa_amd_signal_value_pointer(call: Call, handle: Ptr, out: Ptr) -> None:
    call.store(out, c_uint64(runtime(call).processor.signals.get(handle).value_address))


@api.function(posted=True, exported=False)
def hsa_signal_changed(call: Call) -> None:
    """The client has changed a signal that we watch."""
    runtime(call).processor.advance(call, changed=True)


@dataclass(eq=False, slots=True)
class _Awaited:
    """A condition on a signal. Once it has been seen to hold, it stays met."""

    signal: Signal
    condition: Condition
    value: int
    seen: int = 0  # the signal's value at the last look
    met: bool = False

    def look(self) -> bool:
        if not self.met:
            self.seen = self.signal.watch()
            self.met = holds(self.seen, self.condition, self.value)
        return self.met

    def __str__(self) -> str:
        return f"a signal to be {_RELATIONS[self.condition]} {self.value}, but it stays at {self.seen}"


def _awaited(call: Call, handle: int, condition: int, value: int) -> _Awaited:
    return _Awaited(runtime(call).processor.signals.get(handle), condition_of(condition), value)


def _listed(call: Call, handles: Sequence[int], conditions: int, values: int) -> list[_Awaited]:
    """`conditions` and `values` are the addresses of arrays."""
    count = len(handles)
    rows = zip(
        handles,
        load_array(call, c_int32, conditions, count),
        load_array(call, c_int64, values, count),
        strict=True,
    )
    return [_awaited(call, *row) for row in rows]


def _wait(
    call: Call, awaited: list[_Awaited], timeout: int, enough: Callable[[Iterable[bool]], bool] = any
) -> None:
    def finished() -> bool:
        looks = [each.look() for each in awaited]  # at all of them, so that each is watched
        return enough(looks)

    def described() -> str:
        return str(next(each for each in awaited if not each.met))

    runtime(call).processor.wait(call, finished, timeout, described)
    for each in awaited:
        each.signal.unwatch()  # whatever else waits for it polls, and so watches it again


@api.function(sited=True, exported=False)
def hsa_signal_wait(call: Call, handle: Ptr, condition: Int, value: Long, timeout: Size) -> int:
    """Serves each memory order's wait, once the client has seen that the condition does not hold yet."""
    try:
        awaited = _awaited(call, handle, condition, value)
        _wait(call, [awaited], timeout)
    except Status as status:  # it has no status to return, and ROCr would crash
        call.session.reporter.give_up(f"{call.site}: {c_name(Code(status.code))} for the signal {handle:#x}")
        state = call.session.states.get(Runtime)
        return call.invoke(state.processor.end_client) if state else 0
    return awaited.seen


@api.function(sited=True)
def hsa_amd_signal_wait_any(
    call: Call, count: UInt, signals: Ptr, conditions: Ptr, values: Ptr, timeout: Size, _hint: Int, out: Ptr
) -> int:
    awaited = _listed(call, load_handles(call, signals, count), conditions, values)
    _wait(call, awaited, timeout if awaited else 0)
    for index, each in enumerate(awaited):
        if each.met:
            if out:
                call.store(out, c_int64(each.seen))
            return index
    return _TIMED_OUT


@api.function(sited=True)
def hsa_amd_signal_wait_all(
    call: Call, count: UInt, signals: Ptr, conditions: Ptr, values: Ptr, timeout: Size, _hint: Int, out: Ptr
) -> int:
    awaited = _listed(call, load_handles(call, signals, count), conditions, values)
    _wait(call, awaited, timeout, enough=all)
    if out:
        call.store(out, array(c_int64, (each.seen for each in awaited)))
    return 0 if all(each.met for each in awaited) else _TIMED_OUT


@api.function()
def hsa_signal_group_create(
    call: Call, count: UInt, signals: Ptr, consumers: UInt, agents: Ptr, out: Ptr
) -> None:
    state = runtime(call)
    require(count, signals, consumers, agents, out)
    handles = load_handles(call, signals, count)
    for handle in handles:
        state.processor.signals.get(handle)
    group = next(state.handles)
    state.groups[group] = handles
    call.store(out, c_uint64(group))


@api.function()
def hsa_signal_group_destroy(call: Call, group: Ptr) -> None:
    require(runtime(call).groups.pop(group, None), otherwise=Code.INVALID_SIGNAL_GROUP)


@api.function("hsa_signal_group_wait_any_relaxed", sited=True)
def hsa_signal_group_wait_any_scacquire(
    call: Call, group: Ptr, conditions: Ptr, values: Ptr, _hint: Int, signal: Ptr, value: Ptr
) -> None:
    handles = look_up(runtime(call).groups, group, Code.INVALID_SIGNAL_GROUP)
    awaited = _listed(call, handles, conditions, values)
    _wait(call, awaited, UINT64_MAX)
    first = next(each for each in awaited if each.met)
    call.store(signal, c_uint64(first.signal.handle))
    call.store(value, c_int64(first.seen))


@api.function()
def hsa_amd_signal_async_handler(
    call: Call, handle: Ptr, condition: Int, value: Long, handler: Ptr, argument: Ptr
) -> None:
    """The handler runs on the errand thread, and again each time that it returns true."""
    processor = runtime(call).processor
    require(handler)
    awaited = _awaited(call, handle, condition, value)
    call.start_errands()

    def is_live() -> bool:
        return processor.signals.live.get(handle) is awaited.signal

    def ready() -> bool:
        return awaited.look() or not is_live()

    def errand(other: Call) -> None:
        if is_live() and other.invoke(handler, awaited.seen, argument) & _BOOL:
            awaited.met = False
            processor.add(step)

    step = Step(ready, lambda: call.session.errands.put(errand))
    processor.add(step)


@api.function()
def hsa_amd_async_function(call: Call, function: Ptr, argument: Ptr) -> None:
    runtime(call)
    require(function)
    call.start_errands()

    def errand(other: Call) -> None:
        other.invoke(function, argument)

    call.session.errands.put(errand)


@api.function()
def hsa_amd_profiling_async_copy_enable(call: Call, _enable: Byte) -> None:
    """Times are always kept."""
    runtime(call)


@api.function()
def hsa_amd_profiling_get_async_copy_time(call: Call, handle: Ptr, out: Ptr) -> None:
    signal = runtime(call).processor.signals.get(handle)
    call.store(out, hsa_amd_profiling_dispatch_time_t(start=signal.start_ts, end=signal.end_ts))


@api.function()
def hsa_amd_profiling_get_dispatch_time(call: Call, agent: Ptr, handle: Ptr, out: Ptr) -> None:
    require(runtime(call).agent(agent), otherwise=Code.INVALID_AGENT)
    hsa_amd_profiling_get_async_copy_time(call, handle, out)


@api.function()
def hsa_amd_profiling_convert_tick_to_system_domain(call: Call, agent: Ptr, tick: Size, out: Ptr) -> None:
    require(runtime(call).agent(agent), otherwise=Code.INVALID_AGENT)
    call.store(out, c_uint64(tick))
