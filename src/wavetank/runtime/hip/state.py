"""What HIP keeps for a process, for each of its devices, and for each of its threads."""

import itertools
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from wavetank import devices
from wavetank.api.device import Device
from wavetank.findings import Error, KernelError
from wavetank.machine import queues
from wavetank.machine.job import Job
from wavetank.machine.plugin import JobObserver
from wavetank.machine.queues import Marker, Queue, WaitFor
from wavetank.runtime.call import Call
from wavetank.runtime.hip import environment
from wavetank.runtime.hip.allocations import Allocation, Allocations
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.probes import Probe
from wavetank.runtime.session import Session
from wavetank.runtime.table import Status

if TYPE_CHECKING:
    from wavetank.runtime.hip.graphs import Capture, Node

Object = TypeVar("Object", bound="Handle")

LEGACY, PER_THREAD = 1, 2  # stream handles
NON_BLOCKING = 1
GLOBAL, THREAD_LOCAL, RELAXED = range(3)  # capture modes
_FAULTS = {"memory": Code.IllegalAddress, "stack": Code.IllegalAddress, "deadlock": Code.LaunchTimeOut}
_handles = itertools.count(0x3FFF_0000_0000, 16)  # never reused, so a stale one is always noticed


def new_handle() -> int:
    return next(_handles)


class Handle:
    """Something that the client knows by a number."""

    missing: ClassVar[Code] = Code.InvalidValue
    handle = 0


class Operation:
    """Work for a stream, or for a graph's node. This one does nothing."""

    node_type: ClassVar[int] = 5  # hipGraphNodeType

    @property
    def label(self) -> str:
        return "empty" if type(self) is Operation else type(self).__name__.lower()

    def check(self, hip: "Hip", *, in_graph: bool) -> None:
        """Refuses it if the memory that it names will not do."""

    def start(self, hip: "Hip", stream: "Stream") -> None:
        pass

    def parameters(self, hip: "Hip") -> bytes:
        """What its node's GetParams function gives."""
        return b""


@dataclass(eq=False)
class Stream(Handle):
    missing = Code.ContextIsDestroyed
    context: "Context"
    engine_stream: queues.Stream
    flags: int = 0
    priority: int = 0
    capture: "Capture | None" = None
    tail: list["Node"] = field(default_factory=list)  # what the next captured node depends on
    branches: dict[int, "Stream"] = field(default_factory=dict)  # for the graphs that it launches
    lane: int = 0  # for a graph's branch: see `Context.branch_queue`
    seen: int = 0  # how much of the null stream's work it has been put behind

    @property
    def track(self) -> str:
        return "null stream" if self is self.context.null else f"stream {self.engine_stream.number}"

    def submit(self, work: Job | Marker | WaitFor) -> None:
        """Blocking streams and the null stream each wait for the other's earlier work."""
        context = self.context
        if self is context.null:
            while context.unjoined:
                context.submit(self.engine_stream, WaitFor(context.mark(context.unjoined.pop())))
            self.seen += 1
        elif not self.flags & NON_BLOCKING:
            if self.seen != context.null.seen:
                self.seen = context.null.seen
                context.submit(self.engine_stream, WaitFor(context.end_of_null()))
            context.unjoined.add(self.engine_stream)
        context.submit(self.engine_stream, work)

    def then(self, step: Callable[[], bool] | None = None) -> Marker:
        self.submit(marker := Marker(step=step))
        return marker

    def follow(self, context: "Context", marker: Marker) -> None:
        """Holds its later work until a marker of any device is done."""
        if context is self.context:
            self.submit(WaitFor(marker))
        else:
            self.then(lambda: marker.done)
            _tell([self.context, *self.context.others], self.engine_stream, WaitFor(marker))


def _tell(contexts: list["Context"], engine_stream: queues.Stream, work: Marker | WaitFor) -> None:
    for context in contexts:
        context.scheduler.overhear(engine_stream, work)


class Context(Handle):
    """A device in use."""

    missing = Code.InvalidContext

    def __init__(self, device: Device, ordinal: int) -> None:
        self.ordinal = ordinal
        self.device = device
        self.scheduler = device.engine.scheduler
        self.wake = self.scheduler.wake
        device.engine.set_default_stream_apart()
        self.null = Stream(self, self.scheduler.stream())
        self.unjoined: set[queues.Stream] = (
            set()
        )  # blocking streams with work that the null stream is not yet behind
        # Streams with work that no `drain` has seen end, each with the number of its latest submission.
        self.unseen: dict[queues.Stream, int] = {}
        self._submissions = itertools.count()
        self.failure: Error | None = None
        self.flags = 0
        self.limits = {1: 1 << 20, 2: 8 << 20}  # printf's buffer and the heap, neither of which is bounded
        self.pools: list[Any] = []  # the default one and the current one, once either is wanted
        # Their race checks hear of our events and waits, through which their own streams may be in order.
        self.others: list[Context] = []
        self._branch_queues: dict[int, Queue] = {}
        self._end_of_null = 0, Marker(done=True)  # after this much of its work
        device.engine.attach(JobObserver(finished=self._finished))

    def branch_queue(self, lane: int) -> Queue:
        """Graphs' branches share hardware queues with each other, and so never hold up a stream."""
        number = lane % self.device.hw_queues
        if number not in self._branch_queues:
            engine_stream = self.scheduler.stream(alone=True)
            engine_stream.close()
            self._branch_queues[number] = engine_stream.queue
        return self._branch_queues[number]

    def end_of_null(self) -> Marker:
        """Every blocking stream waits for the same one."""
        if self._end_of_null[0] != self.null.seen:
            self._end_of_null = self.null.seen, self.mark(self.null.engine_stream)
        return self._end_of_null[1]

    def submit(self, engine_stream: queues.Stream, work: Job | Marker | WaitFor) -> None:
        if not isinstance(work, Job):
            _tell(self.others, engine_stream, work)
        self.unseen[engine_stream] = next(self._submissions)
        self.scheduler.submit(engine_stream, work, background=False)

    def mark(self, engine_stream: queues.Stream) -> Marker:
        _tell(self.others, engine_stream, marker := self.scheduler.mark(engine_stream))
        return marker

    def host_saw(self, finished: queues.Stream | Marker) -> None:
        for context in (self, *self.others):
            context.scheduler.host_saw(finished)

    def _finished(self, job: Job) -> None:
        self.failure = self.failure or job.error

    def raise_failure(self) -> None:
        """The next wait returns a kernel's error, once. Until then its stream's launches are dropped."""
        error, self.failure = self.failure, None
        if error:
            self.scheduler.resume()
            rule = error.findings[0].rule if isinstance(error, KernelError) and error.findings else ""
            code = (
                Code.Assert if "assert" in rule else _FAULTS.get(rule.partition("-")[0], Code.LaunchFailure)
            )
            raise Status(code)


class Runtime:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.model = devices.model(session.settings.device)
        self.objects: dict[int, Handle] = {}
        self.contexts: dict[int, Context] = {}
        self.allocations = Allocations()
        self.graph_memory: weakref.WeakSet[Allocation] = weakref.WeakSet()  # what graphs' nodes allocate
        self.captures: list[Capture] = []
        self.visible = environment.visible_devices(session.environment, session.settings.devices)
        self.launches_block = environment.launches_block(session.environment)
        session.on_exit.append(self._drain)
        session.on_end.append(self._release)
        session.on_touch.append(self._touched)

    def register(self, thing: Object) -> Object:
        thing.handle = new_handle()
        self.objects[thing.handle] = thing
        return thing

    def require_device(self) -> None:
        if not self.visible:
            raise Probe(Code.NoDevice, "HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES hides every device")

    def context(self, ordinal: int) -> Context:
        if ordinal not in self.contexts:
            self.require_device()
            require(0 <= ordinal < len(self.visible), Code.InvalidDevice)
            device = self.session.device(self.visible[ordinal])
            context = self.contexts[ordinal] = self.register(Context(device, ordinal))
            for other in self.contexts.values():
                other.others = [each for each in self.contexts.values() if each is not other]
            self.allocations.memories[ordinal] = context.device.engine.memory
            self.allocations.refresh()
        return self.contexts[ordinal]

    def _drain(self, call: Call) -> None:
        for context in list(self.contexts.values()):
            drain(call, context)

    def _release(self) -> None:
        """Now, rather than at some later collection: other processes of the run may need the memory."""
        self.objects.clear()
        for allocation in reversed(self.allocations.all.copy()):
            self.allocations.remove(allocation)

    def _touched(self, address: int) -> None:
        if allocation := self.allocations.find(address):
            allocation.define()


def drain(call: Call, context: Context) -> None:
    """Waits only for the work that is there now, since another thread may never stop adding more."""
    scheduler, engine_streams = context.scheduler, context.unseen.copy()
    markers = [
        context.mark(engine_stream)
        for engine_stream in engine_streams
        if engine_stream.unfinished or context.device.engine.sanitizer
    ]
    waiting = markers[::-1]

    def finished() -> bool:
        while waiting and waiting[-1].done:
            waiting.pop()
        return not waiting

    call.wait(context.device, finished)
    if scheduler.idle:
        scheduler.host_saw(None)
    for marker in markers if context.others or not scheduler.idle else ():
        context.host_saw(marker)
    context.unseen = {
        engine_stream: latest
        for engine_stream, latest in context.unseen.items()
        if latest != engine_streams.get(engine_stream)
    }
    context.unjoined = {
        engine_stream for engine_stream in context.unjoined if engine_stream in context.unseen
    }


class Hip:
    """A handler's first argument: the calling thread."""

    def __init__(self, call: Call) -> None:
        self.call, self.session, self.process = call, call.session, call.process
        self.runtime = call.session.state(Runtime)
        self.allocations = self.runtime.allocations
        self.put = self.process.put
        self.ordinal = 0
        self.default_stream = LEGACY
        self.capture_mode = GLOBAL
        self.pushed: list[int] = []  # devices, for hipCtxPopCurrent
        self.permits: dict[int, Any] = {}
        self._own_streams: dict[Context, Stream] = {}

    @property
    def context(self) -> Context:
        return self.runtime.context(self.ordinal)

    def select(self, ordinal: int) -> None:
        self.runtime.context(ordinal)
        if ordinal != self.ordinal:
            self.ordinal = ordinal
            self.session.invalidate()

    def put_any(self, address: int, layout: str, *values: object) -> None:
        """For a result that the caller need not want."""
        if address:
            self.put(address, layout, *values)

    def create(self, out: int, thing: Handle) -> None:
        require(out)
        self.put(out, "Q", self.runtime.register(thing).handle)

    def get(self, kind: type[Object], handle: int) -> Object:
        if isinstance(thing := self.runtime.objects.get(handle), kind):
            return thing
        raise Status(kind.missing, f"it was given no live {kind.__name__.lower()}" if handle else "")

    def destroy(self, kind: type[Object], handle: int) -> Object:
        thing = self.get(kind, handle)
        del self.runtime.objects[handle]
        return thing

    def stream(self, handle: int) -> Stream:
        handle = handle or self.default_stream
        if handle == LEGACY:
            return self.context.null
        if handle != PER_THREAD:
            return self.get(Stream, handle)
        if (context := self.context) not in self._own_streams:
            self._own_streams[context] = Stream(context, engine_stream := context.scheduler.stream())
            weakref.finalize(self, engine_stream.close).atexit = False
        return self._own_streams[context]

    def enqueue(self, stream: Stream, operation: Operation) -> None:
        if stream.capture:
            stream.capture.add(stream, operation)
        else:
            self.refuse_implicit(stream)
            operation.start(self, stream)
            self.call.on_idle.add(stream.context.wake)
            if self.runtime.launches_block:
                self._wait_for(stream.context, self.end_of(stream))

    def refuse_implicit(self, stream: Stream) -> None:
        for capture in self.runtime.captures if stream is stream.context.null else ():
            if any(s.context is stream.context and not s.flags & NON_BLOCKING for s in capture.streams):
                capture.spoil(Code.StreamCaptureImplicit, "the null stream would wait for a capturing stream")

    def refuse_unsafe(self) -> None:
        """For calls that a capture cannot record."""
        for capture in self.runtime.captures if self.capture_mode != RELAXED else ():
            own = capture.thread is self and capture.mode != RELAXED
            if own or capture.mode == self.capture_mode == GLOBAL:
                capture.spoil(Code.StreamCaptureUnsupported, "this cannot be called during a stream capture")

    def wait(self, context: Context, marker: Marker) -> None:
        self._wait_for(context, marker)
        context.raise_failure()

    def _wait_for(self, context: Context, marker: Marker) -> None:
        for other in context.others:
            other.wake()
        self.call.wait(context.device, lambda: marker.done)
        context.host_saw(marker)

    def end_of(self, stream: Stream) -> Marker:
        """Done when a wait for the stream would be over."""
        if stream.capture:
            stream.capture.spoil(Code.StreamCaptureUnsupported, "a capturing stream cannot be waited for")
        self.refuse_implicit(stream)
        if stream is stream.context.null and stream.context.unjoined:
            return stream.then()
        return stream.context.mark(stream.engine_stream)

    def synchronize(self, context: Context) -> None:
        for other in context.others:
            other.wake()
        drain(self.call, context)
        context.raise_failure()
