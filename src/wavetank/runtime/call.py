"""One client thread, and the call that it is making.

A thread of the server reads that thread's requests in `serve`, and runs each one's handler under the
session's lock. A handler gives the lock up only to wait, or to call back into the program, which may then
make calls of its own: `invoke` serves those until the callback returns. Whatever a handler raises becomes
the status that the program sees.
"""

import ctypes
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from wavetank.api.device import Device
from wavetank.findings import Error
from wavetank.runtime.client.process import BadAddress
from wavetank.runtime.client.sites import Site
from wavetank.runtime.forwarder.wire import BuiltIn, Gone, Order, Request, Wire
from wavetank.runtime.probes import Probe
from wavetank.runtime.session import Session
from wavetank.runtime.table import Api, Function, Status

if TYPE_CHECKING:
    from ctypes import _CData as CData

Value = TypeVar("Value", bound="CData")

_LINGER = 0.001  # seconds for which another request is awaited after a posted one
_TURN_POLL = 0.05  # seconds between looks at whether the session has ended


class Call:
    """What a handler is given. It lasts as long as the thread, and is served by a thread of its own."""

    def __init__(self, session: Session, connection: Wire, thread: int, functions: list[Function]) -> None:
        self.session = session
        self.process = session.process
        self.thread = thread
        self.wire = connection
        self.name = ""  # of the function
        self.rest = b""  # what hand-made C sent after the declared arguments
        self.on_idle: set[Callable[[], None]] = set()  # each is called once, when no request is left to read
        self._functions = functions
        self._frames = b""
        self._contexts: dict[Api, object] = {}

    @property
    def site(self) -> Site:
        return self.session.sites.site(self.name, self._frames)

    @property
    def stack(self) -> list[int]:
        """A `sited` call's return addresses, innermost first."""
        return memoryview(self._frames).cast("Q").tolist()

    # For handlers

    def load(self, kind: type[Value], address: int) -> Value:
        """Reads a struct, or any other ctypes type, from the program's memory."""
        value = kind()
        self.process.read_into(ctypes.addressof(value), address, ctypes.sizeof(value))
        return value

    def store(self, address: int, value: "CData") -> None:
        """Writes a struct, or any other ctypes value, to the program's memory."""
        self.process.write_from(ctypes.addressof(value), address, ctypes.sizeof(value))

    @contextmanager
    def unlocked(self, *, blocked: bool = True) -> Iterator[None]:
        """Lets other threads' calls run. A `blocked` thread is one that cannot end a kernel's wait."""
        session = self.session
        if blocked:
            session.blocked.add(self.thread)
        session.lock.release()
        try:
            yield
        finally:
            session.blocked.discard(self.thread)
            session.lock.acquire()

    def wait(self, device: Device, finished: Callable[[], bool], *, blocked: bool = True) -> None:
        """Runs the device's kernels until `finished`, which is called under the scheduler's lock.

        A wait that has a time limit is not `blocked`. Tell `Scheduler.host_saw` what it proves.
        """
        session = self.session
        while not finished():
            self.idle(but=device.engine.scheduler.wake)
            with self.unlocked(blocked=blocked):
                device.engine.scheduler.wait(lambda: finished() or session.ended or bool(session.output))
            if session.ended:
                raise Gone
            self._print()

    def invoke(self, function: int, *arguments: int) -> int:
        """Calls the client on this thread, with up to six integers. All 64 bits of the result are given."""
        self._print()
        self.idle()
        saved = self.name, self._frames, self.rest
        with self.unlocked(blocked=False):
            self.wire.send(Order.INVOKE, function, *arguments)
            result = self.serve()
        self.name, self._frames, self.rest = saved
        return result

    def start_errands(self) -> None:
        """Has the client start the thread that runs whatever is put in `Session.errands`, in order."""
        if not self.session.has_errand_thread:
            if self.order(Order.SPAWN):
                raise Error("the program cannot start a thread for callbacks")
            self.session.has_errand_thread = True

    def order(self, *words: int) -> int:
        """Has the client carry out an `Order`, and gives its result."""
        self.wire.send(*words)
        return int.from_bytes(self.wire.receive().arguments, "little")

    # For the server

    def serve(self) -> int:
        """Until the client returns from `invoke`, or hangs up. The session's lock is not held."""
        session = self.session
        connection = self.wire
        session.serving.call = self
        while (request := connection.receive()).number != BuiltIn.RESULT:
            with session.lock:
                # What other threads posted before this request was made must be handled first.
                while session.handled < request.after and not session.ended:
                    session.turn.wait(_TURN_POLL)
                result = self._handle(request)
                if request.posted:
                    session.handled += 1
                    if len(session.calls) > 1:
                        session.turn.notify_all()
                else:
                    self._print()
                    connection.send(Order.RETURN, result)
            # What follows a posted launch is often a wait, which is quickest if no other thread has the work.
            if self.on_idle and (not request.posted or connection.quiet_for(_LINGER)):
                with session.lock:
                    self.idle()
        return int.from_bytes(request.arguments, "little")

    def idle(self, but: object = None) -> None:
        """Does what handlers have put off, with one exception if it is given."""
        for action in self.on_idle - {but}:
            self.on_idle.remove(action)
            action()

    def _print(self) -> None:
        self.session.output.deliver(self._send_text)

    def _send_text(self, stream: int, text: bytes) -> None:
        self.wire.send(Order.PRINT, stream, len(text), text=text)

    def _handle(self, request: Request) -> int:
        """The call's result, which is a status unless the function returns something else."""
        if request.number >= BuiltIn.OPEN:
            return self._built_in(request)
        session = self.session
        function = self._functions[request.number]
        api = function.api
        start = time.perf_counter()
        self.name = function.name
        self._frames = request.frames
        try:
            if function.handler is None:
                session.reporter.say(f"{function.name} is not supported", unanalysed=True)
                return session.constant(b"not supported") if self.name in api.texts else api.unsupported
            if api not in self._contexts:
                self._contexts[api] = api.context(self)
            self.rest = request.arguments[function.layout.size :]
            return function.handler(self._contexts[api], *function.layout.unpack_from(request.arguments)) or 0
        except Probe as probe:
            session.reporter.hint(self.site, probe.hint)
            return probe.code
        except Status as status:
            if status.reason:
                session.reporter.say(
                    f"{self.site}: {status.reason}", unanalysed=status.code == api.unsupported
                )
            return status.code
        except BadAddress as error:
            if error.address:  # test suites pass null pointers on purpose
                session.reporter.say(f"{self.site}: {error}")
            return api.invalid
        except Exception as error:
            self._failed(error)
            return api.failed
        finally:
            if session.trace:
                session.trace.span(self.process.pid, f"thread {self.thread}", "call", self.name, start)

    def _failed(self, error: Exception) -> None:
        if isinstance(error, Error):
            self.session.report_error(error, self.site)
        else:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{frame.filename}:{frame.lineno}"
            self.session.reporter.give_up(f"{self.name} met a bug in wavetank: {error!r} at {where}")

    def _built_in(self, request: Request) -> int:
        """A request that is no API's: the program is exiting, or this is its errand thread."""
        session = self.session
        self.name = "the runtime"
        self._frames = b""
        if request.number == BuiltIn.EXIT:
            for step in session.on_exit:
                self._guarded(step)
            session.exited = True
        else:
            while True:
                with self.unlocked():
                    errand = session.errands.get()
                if errand is None:
                    raise Gone
                self._guarded(errand)
        return 0

    def _guarded(self, work: Callable[["Call"], Any]) -> None:
        try:
            work(self)
        except Exception as error:
            self._failed(error)
