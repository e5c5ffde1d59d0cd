"""The calls on queues. `ring` has what becomes of their packets."""

from wavetank.runtime.call import Call
from wavetank.runtime.hsa.base import Code, answer, api, look_up, require
from wavetank.runtime.hsa.ring import Ring
from wavetank.runtime.hsa.state import runtime
from wavetank.runtime.probes import Probe
from wavetank.runtime.table import Int, Long, Ptr, UInt

MOST_QUEUES = 128
SIZES = 64, 1 << 17  # the fewest and the most packets
_COOPERATIVE = 2


def _queue(call: Call, address: int) -> Ring:
    queues = runtime(call).processor.queues
    require(address)
    return look_up(queues, address, Code.INVALID_QUEUE)


@api.function()
def hsa_queue_create(
    call: Call,
    agent: Ptr,
    size: UInt,
    kind: UInt,
    callback: Ptr,
    data: Ptr,
    _scratch: UInt,
    _lds: UInt,
    out: Ptr,
) -> None:
    state = runtime(call)
    require(out, size, not size & size - 1, kind <= _COOPERATIVE)
    require(state.agent(agent), otherwise=Code.ERROR)
    if kind == _COOPERATIVE:  # ROCr has one of its own, whatever size is asked for
        size = min(max(size, SIZES[0]), SIZES[1])
    count = sum(queue.agent == agent for queue in state.processor.queues.values())
    require(size <= SIZES[1], count < MOST_QUEUES, otherwise=Code.OUT_OF_RESOURCES)
    if size < SIZES[0]:
        raise Probe(Code.INVALID_ARGUMENT, f"a queue needs at least {SIZES[0]} packets, not {size}")
    if callback:
        call.start_errands()
    queue = Ring(state, agent, size, kind, (callback, data))
    state.processor.open(queue)
    call.process.put(out, "Q", queue.address)


@api.function()
def hsa_queue_destroy(call: Call, address: Ptr) -> None:
    runtime(call).processor.destroy(call, _queue(call, address))


@api.function()
def hsa_queue_inactivate(call: Call, address: Ptr) -> None:
    _queue(call, address).active = False


@api.function(sited=True, posted=True, exported=False)
def hsa_signal_store(call: Call, doorbell: Ptr, index: Long) -> None:
    processor = runtime(call).processor
    if queue := processor.queues.get(processor.signals.get(doorbell).queue):
        queue.ring(index, call.site)
        processor.advance(call)


@api.function("hsa_amd_profiling_set_profiler_enabled")
def hsa_amd_queue_set_priority(call: Call, address: Ptr, _setting: Int) -> None:
    """Priorities promise nothing, and times are always kept."""
    _queue(call, address)


@api.function()
def hsa_amd_queue_get_info(call: Call, address: Ptr, attribute: Int, out: Ptr) -> None:
    queue = _queue(call, address)
    answer(call, {0: ("Q", queue.agent), 1: ("Q", queue.doorbell.value)}, attribute, out)
