"""What the names in an expression mean, for one lane in one frame."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from wavetank.api.parameters import Parameter, Takes
from wavetank.debugger.execution.dispatches import Dispatch
from wavetank.debugger.inspection import lds, types
from wavetank.debugger.inspection.expressions import Evaluator, parse, parse_type, string
from wavetank.debugger.inspection.frames import Frame, variable
from wavetank.debugger.inspection.symbols import VARIABLES, Symbols, reading_dwarf
from wavetank.debugger.inspection.threads import (
    AGENT,
    AGENT_ID,
    FIRST_QUEUE,
    REGISTERS,
    Address,
    Memory,
    Thread,
    dispatch_id,
    queue_id,
    triple,
)
from wavetank.debugger.inspection.types import (
    CODE,
    DIM3,
    INT,
    NAMED,
    VOID,
    Kind,
    Type,
    integer,
    name_of,
    type_of,
)
from wavetank.debugger.inspection.values import Value
from wavetank.devices import Shape
from wavetank.findings import InputError
from wavetank.jit import records
from wavetank.objects import names as symbol_names
from wavetank.rounding import divide_up

BUILT_IN = ("threadIdx", "blockIdx", "blockDim", "gridDim", "warpSize")
CONVENIENCE = (
    *("$_thread", "$_gthread", "$_lane", "$_lane_count", "$_agent", "$_queue", "$_dispatch"),
    *("$_wave_id", "$_agent_systag", "$_queue_systag", "$_dispatch_systag", "$_thread_name", "$_lane_name"),
    *("$_thread_systag", "$_lane_systag", "$_dispatch_pos", "$_thread_workgroup_pos", "$_lane_workgroup_pos"),
)


@dataclass
class Store:
    """What lasts from one command to the next."""

    history: list[Value] = field(default_factory=list)
    variables: dict[str, Value] = field(default_factory=dict)


@dataclass
class Scene:
    store: Store
    symbols: Symbols | None
    base: int
    dispatch: Dispatch | None = None
    parameters: list[Parameter] = field(default_factory=list)  # of the kernel
    frame: Frame | None = None
    lane: int = 0

    def __post_init__(self) -> None:
        self.thread = self.frame.thread if self.frame else None
        self.memory = Memory(self.dispatch, self.thread, self.lane)

    def evaluate(self, text: str) -> Value:
        return Evaluator(self).evaluate(parse(text, self))

    def type(self, name: str) -> Type | None:
        if name in self._locals or name in BUILT_IN:
            return None
        return (self.symbols and self.symbols.type(name)) or NAMED.get(name)

    @cached_property
    def _locals(self) -> dict[str, object]:
        return {name_of(entry): entry for entry in reversed(self.frame.entries())} if self.frame else {}

    def known(self) -> list[str]:
        """For completion."""
        others = self.symbols.globals if self.symbols else ()
        return [*self._locals, *BUILT_IN, *self.argument_names, *filter(None, others)]

    def value(self, name: str) -> Value:
        if name.startswith("$"):
            return self._dollar(name)
        if name in self._locals:
            value = variable(self._locals[name], self.memory, self.frame)
            if value.missing == "" and name in self.argument_names:
                value.missing = f"; $arg{self.argument_names.index(name)} is what the kernel was given"
            return value
        if self.thread and name in BUILT_IN:
            return self._built_in(name, self.thread)
        found = self._member_of_this(name) or self._argument_named(name) or self._global(name)
        if (found := found or self._dynamic_lds(name)) is None:
            raise InputError(f'No symbol "{name}" in current context.')
        return found

    def _built_in(self, name: str, thread: Thread) -> Value:
        if name == "warpSize":
            return Value.of(INT, thread.lane_count)
        geometry = thread.dispatch.geometry
        if name == "gridDim":
            x, y, z = (
                divide_up(size, block) for size, block in zip(geometry.size, geometry.block, strict=True)
            )
            return _dim3((x, y, z))
        if name == "threadIdx":
            return _dim3(thread.work_item(self.memory.lane))
        return _dim3(thread.workgroup if name == "blockIdx" else thread.workgroup_size)

    def _member_of_this(self, name: str) -> Value | None:
        if "this" not in self._locals or (this := self.value("this")).optimized_out:
            return None
        return this.pointed_to(self.memory).named(name)

    def _dynamic_lds(self, name: str) -> Value | None:
        declared = self.frame and self.frame.source and lds.dynamic_type(name, self.frame.source)
        if not (declared and self.dispatch and (element := parse_type(declared, self))):
            return None
        start = self.dispatch.kernel.lds_size
        count = (self.dispatch.geometry.layout.lds - start) // max(element.size, 1)
        return Value(element.array(count), None, Address("local", start), self.memory)

    def _global(self, name: str) -> Value | None:
        if name in ("true", "false"):
            return Value.of(types.BOOL, name == "true")
        if (symbols := self.symbols) is None:
            return None
        if name in symbols.globals:
            return variable(symbols.globals[name], self.memory, None)
        if enumerator := symbols.enumerator(name):
            return Value.of(*enumerator)
        code = symbols.code
        for each in symbol_names.matching(name, code.variables):  # with no type, it is so many words
            size, address = (
                code.variables[each].size,
                Address("global", self.base + code.variables[each].address),
            )
            type = (
                INT.array(size // 4)
                if size > 4 and not size % 4
                else integer(size, True)
                if size <= 4
                else None
            )
            return Value(type or integer(1, False).array(size), None, address, self.memory)
        functions = {function.name: function.address for function in code.functions}
        for each in symbol_names.matching(name, functions):
            return Value(CODE, None, Address("global", self.base + functions[each]), self.memory)
        return None

    # The kernel's arguments, as it was given them. They are in scope everywhere, even once it has ended.

    @cached_property
    def _declared(self) -> list[object]:
        if not (self.dispatch and self.symbols) or not (
            entry := self.symbols.scopes(self.dispatch.kernel.entry)[0].entry
        ):
            return []
        with reading_dwarf():
            found = [child for child in entry.iter_children() if child.tag == VARIABLES[1]]
        return found if len(found) == len(self.parameters) else []

    @cached_property
    def argument_names(self) -> list[str]:
        if self._declared:
            return [name_of(entry) or f"arg{n}" for n, entry in enumerate(self._declared)]
        named = (re.search(r"\((.+)\)", parameter.name) for parameter in self.parameters)
        return [match[1] if match else f"arg{n}" for n, match in enumerate(named)]

    def _argument_named(self, name: str) -> Value | None:
        if name in self.argument_names:
            return self.argument(self.argument_names.index(name))
        match = re.fullmatch(r"arg(\d{1,4})", name)
        return self.argument(int(match[1])) if match and int(match[1]) < len(self.parameters) else None

    def argument(self, position: int) -> Value:
        assert self.dispatch
        parameter, job = self.parameters[position], self.dispatch.job
        data = bytes(job.arguments.block[parameter.offset :][: parameter.size]).ljust(parameter.size, b"\0")
        with reading_dwarf():
            type = (
                type_of(self._declared[position]) if self._declared else parse_type(parameter.type_name, self)
            )
        if parameter.takes is Takes.POINTER and (type is None or type.target.kind is Kind.VOID):
            type = self._element_at(int.from_bytes(data, "little")).pointer()
        elif parameter.takes is Takes.LDS:
            type = (type.target if type else VOID).pointer("local")
        elif type is None or type.size != parameter.size:
            floats = (
                {2: types.HALF, 4: types.FLOAT, 8: types.DOUBLE} if parameter.takes is Takes.FLOAT else {}
            )
            whole = (
                integer(len(data), True) if len(data) in (1, 2, 4, 8) else integer(1, False).array(len(data))
            )
            type = floats.get(len(data), whole)
        return Value(type, data, memory=self.memory)

    def _element_at(self, address: int) -> Type:
        """From the array that was passed."""
        assert self.dispatch
        for mapping in self.dispatch.job.arguments.mappings:
            array = mapping.owner[0] if isinstance(mapping.owner, list) else mapping.owner
            if not mapping.distance(address) and isinstance(array, np.ndarray):
                floats = {
                    "float16": types.HALF,
                    "bfloat16": types.BFLOAT,
                    "float32": types.FLOAT,
                    "float64": types.DOUBLE,
                }
                known = floats.get(array.dtype.name) or NAMED.get(f"{array.dtype.name}_t")
                return known or NAMED["uint8_t"]
        return INT

    # Registers, history and convenience variables

    def _dollar(self, name: str) -> Value:
        history, thread = self.store.history, self.thread
        if match := re.fullmatch(r"\$(\$?)(\d{0,9})", name):
            back = int(match[2] or 1) if match[1] else 0
            index = int(match[2]) - 1 if match[2] and not match[1] else len(history) - 1 - back
            if history and not 0 <= index < len(history):
                raise InputError(f"History has not yet reached {name}.")
            return history[index] if history else Value(VOID, b"\0")
        if name in self.store.variables:
            return self.store.variables[name]
        if re.fullmatch(r"\$arg\d+", name) and (argument := self._argument_named(name[1:])):
            return argument
        if thread is None or self.frame is None:
            if re.fullmatch(r"\$(pc|exec|vcc|scc|m0|[sva]\d+)", name):
                raise InputError("No registers.")
            return Value(VOID, b"\0")
        if name == "$pc":
            return Value.of(CODE.pointer(), self.frame.pc)
        if found := thread.locate_register(name[1:]):
            address, size = found
            mask = name[1:].startswith(("exec", "vcc", "flat"))
            type = NAMED[f"uint{8 * size}_t"] if mask else NAMED["int32_t"]
            return Value(type.array(size // 4) if size > 8 else type, None, address, self.memory)
        return self._convenience(name, thread) if name in CONVENIENCE else Value(VOID, b"\0")

    def _convenience(self, name: str, thread: Thread) -> Value:
        if name in ("$_lane", "$_lane_systag", "$_lane_workgroup_pos"):
            lane = self.memory.lane
            texts = {
                "$_lane_systag": thread.lane_id(lane),
                "$_lane_workgroup_pos": triple(thread.work_item(lane), "[]"),
            }
            return string(texts[name]) if name in texts else Value.of(INT, lane)
        numbers = {"$_lane_count": thread.lane_count, "$_agent": AGENT, "$_dispatch": thread.dispatch.number}
        numbers |= {"$_queue": FIRST_QUEUE + thread.dispatch.queue}
        texts = {"$_thread_systag": thread.target_id, "$_dispatch_pos": thread.position}
        texts |= {"$_wave_id": thread.position, "$_thread_workgroup_pos": str(thread.index)}
        texts |= {"$_agent_systag": AGENT_ID, "$_queue_systag": queue_id(thread.dispatch.queue)}
        texts |= {"$_dispatch_systag": dispatch_id(thread.dispatch), "$_thread_name": "", "$_lane_name": ""}
        return string(texts[name]) if name in texts else Value.of(INT, numbers.get(name, thread.id))

    def assign(self, name: str, value: Value) -> bool:
        if self.thread and name == "$pc":
            offset = int(value) - self.base * (int(value) >= self.base)
            if offset % 4 or not (
                self.symbols and any(offset in span for span in self.symbols.code.code_ranges)
            ):
                raise InputError(f"There is no instruction at {int(value):#x}.")
            self.memory.write(Address(REGISTERS, records.Wave.pc.offset), offset.to_bytes(4, "little"))
        elif self.thread and self.thread.locate_register(name[1:]):
            return False
        elif name in CONVENIENCE or re.fullmatch(r"\$(\$?\d*|arg\d+)", name):
            raise InputError(f"{name} cannot be set.")
        else:
            self.store.variables[name] = Value(value.type, value.data, memory=value.memory)
        return True


def _dim3(values: Shape) -> Value:
    return Value(DIM3, np.array(values, "<u4").tobytes())
