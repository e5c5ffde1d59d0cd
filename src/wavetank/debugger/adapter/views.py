"""The requests that read and change a stopped dispatch.

The editor refers to frames, and to variables that have children, by numbers which last until the next move.
Each number is a position in one of two lists here. A container does not hold values, but a way to evaluate
them afresh, so that it follows assignments and changes of lane.
"""

import base64
import itertools
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from wavetank.debugger.adapter.wire import Message
from wavetank.debugger.console import Console
from wavetank.debugger.inspection.names import BUILT_IN
from wavetank.debugger.inspection.threads import REGISTERS, Address
from wavetank.debugger.inspection.types import Kind
from wavetank.debugger.inspection.values import Printer, Value, unreadable
from wavetank.debugger.session import Debugger
from wavetank.findings import InputError, Source
from wavetank.findings.sources import may_quote
from wavetank.findings.text import one_line

HOST = 1 << 30  # stands in for a thread when there is no wave: editors can do nothing without one
_LONGEST = 1 << 20  # bytes or instructions in one answer
_MOST_ELEMENTS = 64  # in the summary of an array
_SCOPE_HINTS = {"Locals": "locals", "Registers": "registers"}
_Item = TypeVar("_Item")


class Focus(NamedTuple):
    thread: int
    level: int  # of a frame


class Child(NamedTuple):
    name: str
    expression: str
    value: Value


class _Container(NamedTuple):
    focus: Focus
    children: Callable[[], Iterable[Child]]  # to be called with that focus selected


class Views:
    console: Console

    def __init__(self) -> None:
        # What the editor calls the first of each.
        self.first_line = 1
        self.first_column = 1
        self.lanes: dict[int, int] = {}  # the one shown of each thread
        self._frames: list[Focus] = []
        self._containers: list[_Container] = []

    @property
    def debugger(self) -> Debugger:
        if not hasattr(self, "console"):
            raise InputError("Nothing has been launched.")
        return self.console.debugger

    def forget(self) -> None:
        """Makes all the numbers that the editor holds void."""
        self._frames = []
        self._containers = []

    def select(self, thread: int, level: int = 0) -> None:
        debugger = self.debugger
        if thread != HOST:
            if not debugger.has_thread or debugger.thread.id != thread:
                debugger.select_thread(thread, self.lanes.get(thread))
            debugger.select_frame(level)

    @contextmanager
    def looking_at(self, focus: Focus | None) -> Iterator[None]:
        with self.debugger.keeping_selection():
            if focus:
                self.select(*focus)
            yield

    def focus_of(self, arguments: Message) -> Focus | None:
        return _item(self._frames, arguments["frameId"]) if arguments.get("frameId") else None

    def place(self, source: Source | None, key: str = "source") -> Message:
        if source is None:
            return {"line": 0, "column": 0}
        line = source.line - 1 + self.first_line
        column = max(source.column, 1) - 1 + self.first_column
        file = {"name": one_line(Path(source.file).name)}
        if may_quote(source.file):  # the editor opens whatever has a path
            file["path"] = source.file
        return {key: file, "line": line, "column": column}

    def on_threads(self, _: Message) -> Message:
        waves = [{"id": thread.id, "name": thread.target_id} for thread in self.debugger.threads()]
        return {"threads": waves or [{"id": HOST, "name": "host"}]}

    def on_stack_trace(self, arguments: Message) -> Message:
        thread = arguments["threadId"]
        first = arguments.get("startFrame") or 0
        with self.looking_at(Focus(thread, 0)):
            lane = self.debugger.lane
            frames = [] if thread == HOST else self.debugger.frames()
        described = [
            {"name": frame.function, "instructionPointerReference": hex(frame.pc), **self.place(frame.source)}
            for frame in frames
        ] or [{"name": "no wave is running", **self.place(None)}]
        self.lanes[thread] = lane
        for level, frame in enumerate(described):
            self._frames.append(Focus(thread, level))
            frame["id"] = len(self._frames)
        return {
            "stackFrames": described[first:][: arguments.get("levels") or None],
            "totalFrames": len(described),
        }

    def _reference(self, focus: Focus, children: Callable[[], Iterable[Child]]) -> int:
        self._containers.append(_Container(focus, children))
        return len(self._containers)

    def on_scopes(self, arguments: Message) -> Message:
        focus = _item(self._frames, arguments["frameId"])
        debugger = self.debugger
        # Each gives the names in one scope.
        groups: dict[str, Callable[[], Iterable[str]]] = {
            "Locals": lambda: debugger.frame.arguments() | debugger.frame.locals(),
            "Lane": lambda: ("$_lane", *BUILT_IN),
            "Kernel arguments": lambda: (f"$arg{n}" for n in range(len(debugger.scene().parameters))),
            "Registers": lambda: (f"${name}" for name in debugger.thread.register_names(vectors=True)),
        }
        scopes = []
        for title in ["Kernel arguments"] if focus.thread == HOST else groups:
            reference = self._reference(focus, partial(self._named, groups[title]))
            scope = {"name": title, "variablesReference": reference, "expensive": title == "Registers"}
            if title in _SCOPE_HINTS:
                scope["presentationHint"] = _SCOPE_HINTS[title]
            scopes.append(scope)
        return {"scopes": scopes}

    def _named(self, names: Callable[[], Iterable[str]]) -> Iterator[Child]:
        return (Child(name, name, self.debugger.scene().value(name)) for name in names())

    def on_variables(self, arguments: Message) -> Message:
        focus, children = _item(self._containers, arguments["variablesReference"])
        first = arguments.get("start") or 0
        count = arguments.get("count") or _LONGEST
        with self.looking_at(focus):
            variables = [
                {
                    "name": name,
                    "evaluateName": expression,
                    **self.describe(focus, expression, value, arguments),
                }
                for name, expression, value in itertools.islice(children(), first, first + count)
            ]
        return {"variables": variables}

    def describe(
        self, focus: Focus, expression: str, value: Value, arguments: Message, key: str = "value"
    ) -> Message:
        """A value as the protocol has it. Requests differ in the `key` under which they want its text."""
        type = value.type
        in_hex = (arguments.get("format") or {}).get("hex")
        found: Message = {"type": type.name, "variablesReference": 0}
        try:
            found[key] = Printer("x" if in_hex else "", _MOST_ELEMENTS).text(value)
        except InputError as error:
            return found | {key: unreadable(error)}
        if value.optimized_out:
            return found
        followable = _is_followable(value)
        if followable or type.kind in (Kind.ARRAY, Kind.STRUCT):
            found["variablesReference"] = self._reference(focus, partial(self._children, expression))
        if type.kind is Kind.ARRAY:
            found["indexedVariables"] = type.count
        address = value.pointed_to(self.debugger.scene().memory).address if followable else value.address
        if address and address.space != REGISTERS:
            found["memoryReference"] = str(address)
        return found

    def _children(self, expression: str) -> Iterator[Child]:
        """What a pointer points to, or the elements or members of an aggregate."""
        scene = self.debugger.scene()
        whole = scene.evaluate(expression)
        if _is_followable(whole):
            target = f"*({expression})" if whole.type.kind is Kind.POINTER else f"({expression})"
            yield Child("*", target, whole.pointed_to(scene.memory))
        for name, child in whole.children():
            # An element's name is its subscript. A base class has none, and its members are the whole's.
            suffix = f".{name}" if name and whole.type.kind is Kind.STRUCT else name
            yield Child(name or child.type.name, f"({expression}){suffix}", child)

    def value_of(self, focus: Focus | None, expression: str, arguments: Message, key: str) -> Message:
        debugger = self.debugger
        with self.looking_at(focus):
            own = Focus(debugger.thread.id, debugger.level) if debugger.has_thread else Focus(HOST, 0)
            return self.describe(own, expression, debugger.evaluate(expression), arguments, key)

    def child(self, arguments: Message) -> tuple[Focus | None, str]:
        """The expression for a variable that is named by its container."""
        if not arguments.get("variablesReference"):
            return self.focus_of(arguments), arguments["name"]
        focus, children = _item(self._containers, arguments["variablesReference"])
        with self.looking_at(focus):
            for name, expression, _ in children():
                if name == arguments["name"]:
                    return focus, expression
        raise InputError(f"There is no variable {arguments['name']}.")

    def _address_in(self, arguments: Message) -> Address:
        return self.debugger.place_of(arguments["memoryReference"]).plus(arguments.get("offset") or 0)

    def on_read_memory(self, arguments: Message) -> Message:
        address = self._address_in(arguments)
        memory = self.debugger.scene().memory
        wanted = min(arguments["count"], _LONGEST)
        data = b""
        step = wanted
        while step > 0:  # reads as much as there is, halving the step at each refusal
            try:
                data += memory.read(address.plus(len(data)), step)
                step = min(step, wanted - len(data))
            except InputError:
                step //= 2
        encoded = base64.b64encode(data).decode()
        return {"address": hex(address.offset), "data": encoded, "unreadableBytes": wanted - len(data)}

    def on_write_memory(self, arguments: Message) -> Message:
        address = self._address_in(arguments)
        data = base64.b64decode(arguments["data"])
        self.debugger.scene().memory.write(address, data)
        return {"bytesWritten": len(data)}

    def on_disassemble(self, arguments: Message) -> Message:
        """The editor asks for a window of instructions around an address. Only its function is shown."""
        debugger = self.debugger
        symbols = debugger.symbols
        address = debugger.address_of(arguments["memoryReference"]) + (arguments.get("offset") or 0)
        offset = address - debugger.base
        span = symbols.function_range(offset) if symbols else range(0)
        code = list(symbols.instructions(span.start, span.stop)) if symbols else []
        position = bisect_left(code, offset, key=lambda instruction: instruction[0])
        first = position + (arguments.get("instructionOffset") or 0)
        lines = []
        for index in range(first, first + min(arguments["instructionCount"], _LONGEST)):
            if index < 0:
                lines.append(self._filler(span.start + 4 * index))
            elif index >= len(code):
                lines.append(self._filler(span.stop + 4 * (index - len(code))))
            else:
                lines.append(self._instruction(*code[index]))
        return {"instructions": lines}

    def _instruction(self, offset: int, text: str) -> Message:
        assert self.debugger.symbols
        source = self.debugger.symbols.scopes(offset)[-1].source
        line = {"address": hex(self.debugger.base + offset), "instruction": text}
        return line | self.place(source, "location") if source else line

    def _filler(self, offset: int) -> Message:
        """The protocol wants as many instructions as were asked for."""
        address = max(self.debugger.base + offset, 0)
        return {"address": hex(address), "instruction": "??", "presentationHint": "invalid"}


def _is_followable(value: Value) -> bool:
    type = value.type
    is_pointer = type.kind in (Kind.POINTER, Kind.REFERENCE)
    return is_pointer and type.target.kind not in (Kind.VOID, Kind.FUNCTION)


def _item(items: list[_Item], number: int) -> _Item:
    if not 1 <= number <= len(items):
        raise InputError("That refers to an earlier stop.")
    return items[number - 1]
