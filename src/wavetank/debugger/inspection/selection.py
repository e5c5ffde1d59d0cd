"""The current thread, lane and frame, and what can be read through them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from wavetank.debugger.execution.dispatches import Dispatch
from wavetank.debugger.execution.inferior import Inferior
from wavetank.debugger.execution.subjects import Subject
from wavetank.debugger.inspection.frames import Frame, frames_of
from wavetank.debugger.inspection.names import Scene, Store
from wavetank.debugger.inspection.symbols import Symbols, symbols_of
from wavetank.debugger.inspection.threads import Address, Thread
from wavetank.debugger.inspection.types import WHOLE, Kind
from wavetank.debugger.inspection.values import Value
from wavetank.devices import Model
from wavetank.findings import InputError

_NOT_RUNNING = "The program is not being run."


class Selection:
    def __init__(self, subject: Subject) -> None:
        if not isinstance(subject, Subject):
            raise InputError("a Debugger takes a Launch, as in Debugger(Launch(kernel, grid, block, args))")
        self.subject = subject
        self.executable = subject.executable  # of the current dispatch, or else the latest
        self.inferior: Inferior | None = None
        self.dispatch: Dispatch | None = None  # of the current thread, or else the latest
        self.model: Model | None = None
        self.store = Store()
        self.lane = 0
        self.level = 0  # of the current frame, counting from the innermost
        self._number = 0  # of the current thread, or 0 for none
        self._hidden = 0  # inlined calls that begin here, but that the user has yet to step into

    @property
    def symbols(self) -> Symbols | None:
        return symbols_of(self.executable.code) if self.executable else None

    @property
    def base(self) -> int:
        """Where the code object is loaded."""
        return self.executable.base if self.executable else 0

    @property
    def default_file(self) -> str | None:
        """The file that a bare line number means: the current frame's or a caller's, or else the kernel's."""
        if self.has_thread:
            for frame in self.frames()[self.level :]:
                if frame.source:
                    return frame.source.file
        symbols = self.symbols
        entry = self.dispatch.kernel.entry if self.dispatch else self.subject.entry
        if symbols is None or entry is None:
            return None
        source = symbols.scopes(symbols.body(entry))[0].source or symbols.scopes(entry)[0].source
        return source.file if source else None

    # Threads, lanes and frames

    def threads(self) -> list[Thread]:
        """Every resident wave."""
        found = []
        for dispatch in self.dispatches:
            found += [Thread(dispatch, number) for number in dispatch.started_threads()]
            for first in map(dispatch.first_thread_of, dispatch.unstarted()):
                unstarted = (Thread(dispatch, first + n) for n in range(dispatch.width))
                found += [thread for thread in unstarted if thread.used_lanes]
        return sorted(found, key=lambda thread: thread.id)

    @property
    def dispatches(self) -> list[Dispatch]:
        """Those that are running, or that can still be run backwards."""
        return self.inferior.dispatches if self.inferior else []

    @property
    def has_thread(self) -> bool:
        return bool(self.dispatch and self._number)

    @property
    def thread(self) -> Thread:
        if self.dispatch is None or not self._number:
            is_running = self.dispatch and not self.dispatch.released
            raise InputError("No thread selected." if is_running else _NOT_RUNNING)
        return Thread(self.dispatch, self._number)

    def select_thread(self, number: int, lane: int | None = None) -> Thread:
        if (thread := self._find_thread(number)) is None:
            raise InputError(f"Unknown thread {number}.")
        if lane is not None and not 0 <= lane < thread.lane_count:
            raise InputError(f"Lane {lane} does not exist on this thread.")
        self._focus(number, [] if lane is None else [lane])
        return self.thread

    def select_lane(self, lane: int) -> None:
        if not 0 <= lane < self.thread.lane_count:
            raise InputError(f"Lane {lane} does not exist on this thread.")
        self.lane = lane

    def _find_thread(self, number: int) -> Thread | None:
        dispatch = self.inferior.dispatch_of(number) if self.inferior else None
        if dispatch is None:
            return None
        thread = Thread(dispatch, number)
        return thread if thread.exists else None

    def _show(self, dispatch: Dispatch) -> None:
        self.dispatch = dispatch
        self.model = dispatch.engine.model
        self.executable = dispatch.executable

    def _focus(self, number: int, lanes: Sequence[int] = ()) -> None:
        """Selects a thread's innermost frame, and the first of these lanes or else an active one."""
        same = number == self._number
        self._number = number
        self.level = self._hidden = 0
        if self.inferior and (dispatch := self.inferior.dispatch_of(number)):
            self._show(dispatch)
        if lanes:
            self.lane = lanes[0]
        elif not same:
            self.lane = next(iter(self.thread.active_lanes), 0) if self.has_thread else 0

    @contextmanager
    def keeping_selection(self) -> Iterator[None]:
        """Restores the selection afterwards, unless its thread has exited."""
        number = self._number
        inside_thread = (self.lane, self.level, self._hidden)
        try:
            yield
        finally:
            if thread := self._find_thread(number):
                self._show(thread.dispatch)
                self._number = number
                self.lane, self.level, self._hidden = inside_thread

    def frames(self) -> list[Frame]:
        """Of the current thread, innermost first."""
        frames = frames_of(self.thread)
        return frames[min(self._hidden, frames[0].nesting) :]

    @property
    def frame(self) -> Frame:
        frames = self.frames()
        return frames[min(self.level, len(frames) - 1)]

    def select_frame(self, level: int) -> Frame:
        if not 0 <= level < len(self.frames()):
            raise InputError(f"No frame at level {level}.")
        self.level = level
        return self.frame

    # Values

    def scene(self, frame: Frame | None = None, lane: int | None = None) -> Scene:
        """What names mean in a frame and a lane, by default the current ones."""
        frame = frame or (self.frame if self.has_thread else None)
        dispatch = frame.thread.dispatch if frame else self.dispatch
        executable = dispatch.executable if dispatch else self.executable
        return Scene(
            self.store,
            symbols_of(executable.code) if executable else None,
            executable.base if executable else 0,
            dispatch,
            self.subject.parameters(dispatch.job) if dispatch else [],
            frame,
            self.lane if lane is None else lane,
        )

    def evaluate(self, expression: str) -> Value:
        """A C expression, in the current lane and frame. It may assign."""
        value = self.scene().evaluate(expression)
        if not value.optimized_out and value.type.kind not in (Kind.FUNCTION, Kind.VOID):
            value.fetch()  # now, before anything moves
        return value

    def place_of(self, expression: str) -> Address:
        """What `x` would examine: a pointer's target, a number, or where an array or function is."""
        value = self.scene().evaluate(expression)
        if value.type.kind is Kind.POINTER:
            return Address(value.type.space, int(value))
        if value.type.kind in WHOLE:
            return Address("generic", int(value) % (1 << 64))
        if value.address is None or value.type.kind is Kind.FLOAT:
            value.fetch()  # which has the better message for one that is optimised out
            raise InputError(f"`{expression.strip()}' is not an address.")
        return value.address

    def address_of(self, expression: str) -> int:
        return self.place_of(expression).offset

    def read(self, expression: str, size: int) -> bytes:
        """Bytes at an address such as "local#0x10" or "&y[4]"."""
        return self.scene().memory.read(self.place_of(expression), size)
