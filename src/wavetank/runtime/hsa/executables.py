"""Code objects, and the executables that they are loaded into."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from wavetank import objects
from wavetank.api.device import Device
from wavetank.api.kernel import Kernel
from wavetank.checks import Settings, check_object
from wavetank.findings import RULES, Error, Finding
from wavetank.machine.loader import Executable
from wavetank.objects import CodeObject
from wavetank.rules.elf import ELF_DAMAGED, ELF_SYMBOL_UNDEFINED
from wavetank.runtime.call import Call
from wavetank.runtime.client.sites import Site
from wavetank.runtime.hsa.base import NEAREST, Code, answer, api, look_up, require, visit
from wavetank.runtime.hsa.state import runtime
from wavetank.runtime.probes import Probe
from wavetank.runtime.session import Session
from wavetank.runtime.table import Int, Ptr, Size, Status, UInt

_LARGEST = 1 << 32
_WRONG_TARGET = "elf-target-mismatch"
_HIDING = ("elf-symbols-stripped", "elf-no-kernels", "elf-kernel-not-exported")


class Reader(NamedTuple):
    data: bytes
    file: str | None = None
    address: int = 0  # of the program's own copy


class Symbol(NamedTuple):
    name: str
    agent: int  # 0 for the whole program
    address: int
    size: int = 0
    constant: bool = False
    kernel: objects.Kernel | None = None


class Loaded(NamedTuple):
    agent: int
    executable: Executable
    reader: Reader


@dataclass(eq=False)
class Program:
    """An hsa_executable_t."""

    profile: int
    frozen: bool
    loaded: dict[int, Loaded] = field(default_factory=dict)
    symbols: dict[tuple[str, int], int] = field(default_factory=dict)  # handles, by name and agent
    kernels: dict[int, Kernel] = field(default_factory=dict)
    hiding: list[Finding] = field(default_factory=list)  # reasons why a kernel has no symbol


def program_of(call: Call, handle: int) -> Program:
    return look_up(runtime(call).programs, handle, Code.INVALID_EXECUTABLE)


def _keep(call: Call, reader: Reader, out: int) -> None:
    state = runtime(call)
    call.process.put(out, "Q", handle := next(state.handles))
    state.readers[handle] = reader


@api.function()
def hsa_code_object_reader_create_from_memory(call: Call, address: Ptr, size: Size, out: Ptr) -> None:
    runtime(call)
    require(address, 0 < size <= _LARGEST, out)
    _keep(call, Reader(call.process.read(address, size), address=address), out)


@api.function()
def hsa_code_object_deserialize(call: Call, address: Ptr, size: Size, _options: Ptr, out: Ptr) -> None:
    hsa_code_object_reader_create_from_memory(call, address, size, out)


@api.function()
def hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size(
    call: Call, descriptor: Int, offset: Size, size: Size, out: Ptr
) -> None:
    runtime(call)
    require(out, size)
    path = Path(f"/proc/{call.process.pid}/fd/{descriptor}")
    try:
        require(path.is_file(), otherwise=Code.INVALID_FILE)
        with path.open("rb") as file:
            length = os.fstat(file.fileno()).st_size
            file.seek(min(offset, length))
            reader = Reader(file.read(min(size, length)), str(path.readlink()))
    except OSError:
        raise Status(Code.INVALID_FILE) from None
    _keep(call, reader, out)


@api.function()
def hsa_code_object_reader_create_from_file(call: Call, descriptor: Int, out: Ptr) -> None:
    hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size(
        call, descriptor, 0, _LARGEST, out
    )


@api.function()
def hsa_code_object_reader_destroy(call: Call, handle: Ptr) -> None:
    require(runtime(call).readers.pop(handle, None), otherwise=Code.INVALID_CODE_OBJECT_READER)


@api.function()
def hsa_code_object_destroy(call: Call, handle: Ptr) -> None:
    require(runtime(call).readers.pop(handle, None), otherwise=Code.INVALID_CODE_OBJECT)


@api.function()
def hsa_executable_create(call: Call, profile: UInt, frozen: UInt, _options: Ptr, out: Ptr) -> None:
    state = runtime(call)
    require(profile < 2, frozen < 2, out)
    call.process.put(out, "Q", handle := next(state.handles))
    state.programs[handle] = Program(profile, bool(frozen))


@api.function()
def hsa_executable_create_alt(call: Call, profile: UInt, rounding: UInt, options: Ptr, out: Ptr) -> None:
    runtime(call)
    require(rounding <= NEAREST)
    hsa_executable_create(call, profile, 0, options, out)


@api.function()
def hsa_executable_destroy(call: Call, handle: Ptr) -> None:
    state, program = runtime(call), program_of(call, handle)
    del state.programs[handle]
    for symbol in program.symbols.values():
        del state.symbols[symbol]
    for address in program.kernels:
        state.kernels.pop(address, None)


def _unfrozen(call: Call, handle: int) -> Program:
    program = program_of(call, handle)
    require(not program.frozen, otherwise=Code.FROZEN_EXECUTABLE)
    return program


@api.function()
def hsa_executable_freeze(call: Call, handle: Ptr, _options: Ptr) -> None:
    program = _unfrozen(call, handle)
    program.frozen = True
    runtime(call).kernels |= program.kernels


@api.function()
def hsa_executable_get_info(call: Call, handle: Ptr, attribute: Int, out: Ptr) -> None:
    program = program_of(call, handle)
    answer(call, {1: ("I", program.profile), 2: ("I", program.frozen), 3: ("I", NEAREST)}, attribute, out)


@api.function()
def hsa_executable_validate(call: Call, handle: Ptr, out: Ptr) -> None:
    program_of(call, handle)
    call.process.put(out, "I", 0)


@api.function()
def hsa_executable_validate_alt(call: Call, handle: Ptr, _options: Ptr, out: Ptr) -> None:
    hsa_executable_validate(call, handle, out)


def _define(call: Call, program: Program, symbols: list[Symbol]) -> None:
    state = runtime(call)
    if twice := next((each for each in symbols if (each.name, each.agent) in program.symbols), None):
        raise Status(Code.VARIABLE_ALREADY_DEFINED, f"the executable already has a symbol {twice.name}")
    for symbol in symbols:
        program.symbols[symbol.name, symbol.agent] = handle = next(state.handles)
        state.symbols[handle] = symbol


@api.function(sited=True)
def hsa_executable_global_variable_define(call: Call, handle: Ptr, name: Ptr, address: Ptr) -> None:
    _define(call, _unfrozen(call, handle), [Symbol(call.process.string(name), 0, address)])


@api.function("hsa_executable_readonly_variable_define", sited=True)
def hsa_executable_agent_global_variable_define(
    call: Call, handle: Ptr, agent: Ptr, name: Ptr, address: Ptr
) -> None:
    runtime(call).agent(agent)
    _define(call, _unfrozen(call, handle), [Symbol(call.process.string(name), agent, address)])


class _Tries:
    """A program may try code for one chip after another. That is an error only if none of it loads."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.loaded = False
        self.refused: list[tuple[list[Finding], Site]] = []
        session.on_end.append(self._report)

    def _report(self) -> None:
        for findings, site in [] if self.loaded else self.refused:
            self._session.report(findings, site)


def _refuse(call: Call, reader: Reader, findings: list[Finding]) -> Status:
    errors = [replace(each, file=reader.file, severity="error") for each in findings]
    statuses = RULES[findings[0].rule].statuses
    code = Code.named(statuses[0] if statuses else "") or Code.INVALID_CODE_OBJECT
    if findings[0].rule == _WRONG_TARGET:
        call.session.state(_Tries).refused.append((errors, call.site))
        return Probe(code, findings[0].message)
    call.session.report(errors, call.site)
    return Status(code)


def _open(call: Call, reader: Reader, device: Device) -> tuple[CodeObject, list[Finding]]:
    """Only a bare code object will do: it is HIP that opens bundles."""
    try:
        code = CodeObject(reader.data)
        findings = check_object(code, Settings(device.model, launching=True)).findings
        if not any(RULES[each.rule].refused for each in findings):
            code.image(0)
    except Error as error:
        bundled = reader.data.startswith((b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"))
        message = "this is an offload bundle, and the HSA loader takes only a bare code object" * bundled
        cure = "pass the whole of one linked code object, such as `wavetank build` makes"
        raise _refuse(call, reader, [ELF_DAMAGED.finding(message or str(error), cure)]) from None
    if refused := [each for each in findings if RULES[each.rule].refused]:
        raise _refuse(call, reader, refused)
    return code, findings


def _load(call: Call, handle: int, agent: int, reader: Reader) -> int:
    state, program = runtime(call), _unfrozen(call, handle)
    if (device := state.agent(agent)) is None:
        raise Probe(Code.INCOMPATIBLE_ARGUMENTS, "the agent is the CPU, which runs no code objects")
    code, findings = _open(call, reader, device)
    needed = {symbol.name for symbol in code.symbols if not symbol.defined}
    externals = {
        name: state.symbols[symbol].address
        for (name, owner), symbol in program.symbols.items()
        if name in needed and owner in (0, agent)
    }
    executable = Executable(code, device.engine.memory, reader.file, externals)
    if unresolved := executable.image.unresolved:
        cure = "link its definition in, or call hsa_executable_agent_global_variable_define first"
        finding = ELF_SYMBOL_UNDEFINED.finding(f"{', '.join(unresolved)} is used but not defined", cure)
        _refuse(call, reader, [finding])
        raise Status(Code.VARIABLE_UNDEFINED)
    rules = _HIDING[call.session.environment.get("LOADER_USE_DYNSYM", "0") != "0" :]
    hiding = [replace(each, file=reader.file) for each in findings if each.rule in rules]
    kernels = {kernel.descriptor_address: kernel for kernel in code.kernels.values()}
    symbols = {}
    for each in [] if any(finding.rule == _HIDING[0] for finding in hiding) else code.symbols:
        if each.defined and (each.kind == "kernel" or (each.kind == "object" and each.binding != "local")):
            constant = not any(s.writable and s.address <= each.address < s.end for s in code.segments)
            kernel = kernels.get(each.address) if each.kind == "kernel" or each.name.endswith(".kd") else None
            address = each.address + executable.base * (not each.absolute)
            symbols[each.name] = Symbol(each.name, agent, address, each.size, constant, kernel)
    _define(call, program, list(symbols.values()))
    call.session.state(_Tries).loaded = True
    program.hiding += hiding
    program.kernels |= {
        executable.base + at: Kernel(device.engine, device.engine.load(executable, each))
        for at, each in kernels.items()
    }
    program.loaded[loaded := next(state.handles)] = Loaded(agent, executable, reader)
    return loaded


@api.function(sited=True)
def hsa_executable_load_agent_code_object(
    call: Call, handle: Ptr, agent: Ptr, reader: Ptr, _options: Ptr, out: Ptr
) -> None:
    program_of(call, handle)
    loaded = _load(
        call, handle, agent, look_up(runtime(call).readers, reader, Code.INVALID_CODE_OBJECT_READER)
    )
    if out:
        call.process.put(out, "Q", loaded)


@api.function(sited=True)
def hsa_executable_load_code_object(call: Call, handle: Ptr, agent: Ptr, code: Ptr, _options: Ptr) -> None:
    program_of(call, handle)
    _load(call, handle, agent, look_up(runtime(call).readers, code, Code.INVALID_CODE_OBJECT))


@api.function()
def hsa_ven_amd_loader_iterate_executables(call: Call, callback: Ptr, data: Ptr) -> int:
    return visit(call, callback, runtime(call).programs, data)
