"""The requests that read and change a stopped dispatch."""

import base64
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wavetank.debugger.adapter.wire import Message
from wavetank.debugger.console import Console
from wavetank.debugger.inspection.names import BUILT_IN
from wavetank.debugger.inspection.threads import REGISTERS
from wavetank.debugger.inspection.types import Kind
from wavetank.debugger.inspection.values import Printer, Value
from wavetank.debugger.session import Debugger
from wavetank.findings import InputError, Source
from wavetank.findings.sources import may_quote
from wavetank.findings.text import one_line

HOST = 1 << 30  # stands in for a thread when there is no wave: editors can do nothing without one
_LONGEST = 1 << 20  # bytes or instructions in one answer

Focus = tuple[int, int]  # a thread and a frame's level
Child = tuple[str, str, Value]  # its name, an expression for it, and its value


class Views:
    console: Console

    def __init__(self) -> None:
        self.first_line = self.first_column = 1
        self.lanes: dict[int, int] = {}  # the one shown of each thread
        self._frames: list[Focus] = []
        self._containers: list[tuple[Focus, Callable[[], Iterable[Child]]]] = []

    @property
    def debugger(self) -> Debugger:
        if not hasattr(self, "console"):
            raise InputError("Nothing has been launched.")
        return self.console.debugger

    def forget(self) -> None:
        self._frames, self._containers = [], []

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
        line, column = source.line - 1 + self.first_line, max(source.column, 1) - 1 + self.first_column
        file = {"name": one_line(Path(source.file).name)}
        if may_quote(source.file):  # the editor opens whatever has a path
            file["path"] = source.file
        return {key: file, "line": line, "column": column}

    def on_threads(self, _: Message) -> Message:
        waves = [{"id": thread.id, "name": thread.target_id} for thread in self.debugger.threads()]
        return {"threads": waves or [{"id": HOST, "name": "host"}]}

    def on_stack_trace(self, arguments: Message) -> Message:
        thread, first = arguments["threadId"], arguments.get("startFrame") or 0
        with self.looking_at((thread, 0)):
            lane, frames = self.debugger.lane, [] if thread == HOST else self.debugger.frames()
        described = [
            {"name": frame.function, "instructionPointerReference": hex(frame.pc), **self.place(frame.source)}
            for frame in frames
        ] or [{"name": "no wave is running", **self.place(None)}]
        self.lanes[thread] = lane
        for level, frame in enumerate(described):
            self._frames.append((thread, level))
            frame["id"] = len(self._frames)
        return {
            "stackFrames": described[first:][: arguments.get("levels") or None],
            "totalFrames": len(described),
        }

    def _reference(self, focus: Focus, children: Callable[[], Iterable[Child]]) -> int:
        self._containers.append((focus, children))
        return len(self._containers)

    def on_scopes(self, arguments: Message) -> Message:
        focus, debugger = _item(self._frames, arguments["frameId"]), self.debugger

        def named(names: Callable[[], Iterable[str]]) -> Callable[[], Iterable[Child]]:
            return lambda: ((name, name, debugger.scene().value(name)) for name in names())

        def given() -> list[str]:
            return [f"$arg{n}" for n in range(len(debugger.scene().parameters))]

        groups = {"Kernel arguments": named(given)}
        if focus[0] != HOST:
            own = named(lambda: debugger.frame.arguments() | debugger.frame.locals())
            registers = named(lambda: (f"${name}" for name in debugger.thread.register_names(vectors=True)))
            groups = {
                "Locals": own,
                "Lane": named(lambda: ("$_lane", *BUILT_IN)),
                **groups,
                "Registers": registers,
            }
        hints = {"Locals": {"presentationHint": "locals"}, "Registers": {"presentationHint": "registers"}}
        scopes = [
            {
                "name": name,
                "variablesReference": self._reference(focus, children),
                "expensive": name == "Registers",
            }
            | hints.get(name, {})
            for name, children in groups.items()
        ]
        return {"scopes": scopes}

    def on_variables(self, arguments: Message) -> Message:
        focus, children = _item(self._containers, arguments["variablesReference"])
        first, count = arguments.get("start") or 0, arguments.get("count") or _LONGEST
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
        type, format = value.type, "x" * bool((arguments.get("format") or {}).get("hex"))
        found: Message = {key: Printer(format, 64).safely(value), "type": type.name, "variablesReference": 0}
        points = type.kind in (Kind.POINTER, Kind.REFERENCE) and type.target.kind not in (
            Kind.VOID,
            Kind.FUNCTION,
        )
        if value.optimized_out or found[key].startswith("<error"):
            return found

        def children() -> Iterator[Child]:
            whole = self.debugger.scene().evaluate(expression)
            if points:
                yield (
                    "*",
                    f"{'*' * (type.kind is Kind.POINTER)}({expression})",
                    whole.pointed_to(self.debugger.scene().memory),
                )
            for name, child in whole.children():
                part = name if name[:1] in ("[", "") else f".{name}"
                yield name or child.type.name, f"({expression}){part}", child

        if points or type.kind in (Kind.ARRAY, Kind.STRUCT):
            found["variablesReference"] = self._reference(focus, children)
        if type.kind is Kind.ARRAY:
            found["indexedVariables"] = type.count
        address = value.pointed_to(self.debugger.scene().memory).address if points else value.address
        if address and address.space != REGISTERS:
            found["memoryReference"] = str(address)
        return found

    def value_of(self, focus: Focus | None, expression: str, arguments: Message, key: str) -> Message:
        debugger = self.debugger
        with self.looking_at(focus):
            own = (debugger.thread.id, debugger.level) if debugger.has_thread else (HOST, 0)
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

    def on_read_memory(self, arguments: Message) -> Message:
        address = self.debugger.place_of(arguments["memoryReference"]).plus(arguments.get("offset") or 0)
        memory, wanted = self.debugger.scene().memory, min(arguments["count"], _LONGEST)
        data, step = b"", wanted
        while step > 0:  # as much as there is
            try:
                data += memory.read(address.plus(len(data)), step)
                step = min(step, wanted - len(data))
            except InputError:
                step //= 2
        encoded = base64.b64encode(data).decode()
        return {"address": hex(address.offset), "data": encoded, "unreadableBytes": wanted - len(data)}

    def on_write_memory(self, arguments: Message) -> Message:
        address = self.debugger.place_of(arguments["memoryReference"]).plus(arguments.get("offset") or 0)
        data = base64.b64decode(arguments["data"])
        self.debugger.scene().memory.write(address, data)
        return {"bytesWritten": len(data)}

    def on_disassemble(self, arguments: Message) -> Message:
        debugger, symbols = self.debugger, self.debugger.symbols
        offset = (
            debugger.address_of(arguments["memoryReference"]) + (arguments.get("offset") or 0) - debugger.base
        )
        span = symbols.function_range(offset) if symbols else range(0)
        code = list(symbols.instructions(span.start, span.stop)) if symbols else []
        first = sum(start < offset for start, _ in code) + (arguments.get("instructionOffset") or 0)

        def line(index: int) -> Message:
            if not (symbols and 0 <= index < len(code)):
                beyond = span.start + 4 * index if index < 0 else span.stop + 4 * (index - len(code))
                return {
                    "address": hex(max(debugger.base + beyond, 0)),
                    "instruction": "??",
                    "presentationHint": "invalid",
                }
            start, text = code[index]
            source = symbols.scopes(start)[-1].source
            return {
                "address": hex(debugger.base + start),
                "instruction": text,
                **(self.place(source, "location") if source else {}),
            }

        return {
            "instructions": [line(first + n) for n in range(min(arguments["instructionCount"], _LONGEST))]
        }


def _item(items: list[Any], number: int) -> Any:
    if not 1 <= number <= len(items):
        raise InputError("That refers to an earlier stop.")
    return items[number - 1]
