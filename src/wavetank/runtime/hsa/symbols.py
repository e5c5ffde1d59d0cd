"""Questions about an executable's symbols and its loaded code objects."""

import os
from dataclasses import replace
from urllib.parse import quote

from wavetank.runtime.call import Call
from wavetank.runtime.hsa.base import Answers, Code, answer, api, look_up, require, visit
from wavetank.runtime.hsa.executables import Loaded, Program, program_of
from wavetank.runtime.hsa.state import runtime
from wavetank.runtime.probes import Probe
from wavetank.runtime.table import Int, Ptr, Status


def _missing(call: Call, program: Program, name: str, agent: int) -> Status:
    names = {known for known, _ in program.symbols}
    reason = f"there is no symbol {name}"
    if name in names:
        reason = (
            f"{name} belongs to {'another' if agent else 'an'} agent; pass the one that it was loaded for"
        )
    elif f"{name}.kd" in names:
        reason = f"there is no symbol {name}; a kernel's is its name and .kd, as in {name}.kd"
    elif program.hiding and name.endswith(".kd"):
        call.session.report((replace(each, severity="error") for each in program.hiding), call.site)
    elif name.endswith(".kd"):
        reason = f"there is no kernel {name}; `wavetank info` lists the mangled names"
    return Probe(Code.INVALID_SYMBOL_NAME, reason)


def _find(call: Call, program: Program, name: str, agent: int, out: int) -> None:
    require(out)
    if (name, agent) not in program.symbols:
        raise _missing(call, program, name, agent)
    call.process.put(out, "Q", program.symbols[name, agent])


@api.function(sited=True)
def hsa_executable_get_symbol_by_name(call: Call, handle: Ptr, name: Ptr, agent: Ptr, out: Ptr) -> None:
    process = call.process
    _find(call, program_of(call, handle), process.string(name), agent and process.get(agent, "Q")[0], out)


@api.function(sited=True)
def hsa_executable_get_symbol(
    call: Call, handle: Ptr, module: Ptr, name: Ptr, agent: Ptr, _convention: Int, out: Ptr
) -> None:
    program, string = program_of(call, handle), call.process.string
    full = "::".join(filter(None, [string(module) if module else "", string(name)]))
    _find(call, program, full, 0 if (full, 0) in program.symbols else agent, out)


@api.function()
def hsa_executable_iterate_symbols(call: Call, handle: Ptr, callback: Ptr, data: Ptr) -> int:
    return visit(call, callback, program_of(call, handle).symbols.values(), data, handle)


def _owned(call: Call, handle: int, agent: int) -> list[int]:
    return [symbol for (_, owner), symbol in program_of(call, handle).symbols.items() if owner == agent]


@api.function()
def hsa_executable_iterate_agent_symbols(
    call: Call, handle: Ptr, agent: Ptr, callback: Ptr, data: Ptr
) -> int:
    runtime(call).agent(agent)
    return visit(call, callback, _owned(call, handle, agent), data, handle, agent)


@api.function()
def hsa_executable_iterate_program_symbols(call: Call, handle: Ptr, callback: Ptr, data: Ptr) -> int:
    return visit(call, callback, _owned(call, handle, 0), data, handle)


@api.function()
def hsa_executable_symbol_get_info(call: Call, handle: Ptr, attribute: Int, out: Ptr) -> None:
    symbol = look_up(runtime(call).symbols, handle, Code.INVALID_EXECUTABLE_SYMBOL)
    name, kernel = os.fsencode(symbol.name), symbol.kernel
    common: Answers = {
        0: ("I", bool(kernel)),  # TYPE
        1: ("I", len(name)),
        2: (f"{len(name)}s", name),  # with no zero after it
        3: ("I", 0),  # MODULE_NAME_LENGTH
        4: ("",),
        5: ("I", 1),  # LINKAGE: program
        17: ("?", True),  # IS_DEFINITION
        18: ("I", 0),  # CALL_CONVENTION
        20: ("Q", symbol.agent),
        21: ("Q", symbol.address),  # VARIABLE_ADDRESS
        22: ("Q", symbol.address),  # KERNEL_OBJECT
    }
    if kernel:  # the loader reads only the descriptor
        own = {
            11: ("I", kernel.descriptor["kernarg_size"]),
            12: ("I", 16),
            13: ("I", kernel.lds_size),
            14: ("I", kernel.scratch_size),
            15: ("?", kernel.descriptor["uses_dynamic_stack"]),
            19: ("I", kernel.wave_size),
        }
    else:
        own = {
            6: ("I", not symbol.agent),  # ALLOCATION
            7: ("I", symbol.constant),  # SEGMENT
            8: ("I", min(symbol.address & -symbol.address, 256)),  # ALIGNMENT
            9: ("I", symbol.size & 0xFFFF_FFFF),
            10: ("?", symbol.constant),
        }
    answer(call, {**common, **own}, attribute, out)


def _loaded(call: Call) -> dict[int, tuple[int, Loaded]]:
    programs = runtime(call).programs.items()
    return {handle: (owner, each) for owner, program in programs for handle, each in program.loaded.items()}


def _holder(call: Call, address: int) -> tuple[int, Loaded]:
    for owner, loaded in _loaded(call).values():
        if 0 <= address - loaded.executable.base < len(loaded.executable.image.data):
            return owner, loaded
    raise Status(Code.INVALID_ARGUMENT)


@api.function()
def hsa_ven_amd_loader_query_host_address(call: Call, address: Ptr, out: Ptr) -> None:
    """Gives a copy of the code object as it was loaded."""
    executable = _holder(call, address)[1].executable
    image = executable.code.image(executable.base, executable.externals)
    call.process.put(out, "Q", call.session.constant(bytes(image.data)) + address - executable.base)


@api.function()
def hsa_ven_amd_loader_query_executable(call: Call, address: Ptr, out: Ptr) -> None:
    call.process.put(out, "Q", _holder(call, address)[0])


@api.function()
def hsa_ven_amd_loader_executable_iterate_loaded_code_objects(
    call: Call, handle: Ptr, callback: Ptr, data: Ptr
) -> int:
    return visit(call, callback, program_of(call, handle).loaded, data, handle)


@api.function()
def hsa_ven_amd_loader_loaded_code_object_get_info(call: Call, handle: Ptr, attribute: Int, out: Ptr) -> None:
    owner, (agent, executable, reader) = look_up(_loaded(call), handle, Code.INVALID_CODE_OBJECT)
    uri = f"memory://{call.process.pid}#offset={reader.address:#x}&size={len(reader.data)}"
    if reader.file:
        uri = f"file://{quote(os.fsencode(reader.file))}"
    answers: Answers = {
        1: ("Q", owner),
        2: ("I", 2),  # KIND: agent
        3: ("Q", agent),
        4: ("I", 2),  # STORAGE_TYPE: memory
        5: ("Q", reader.address or call.session.constant(reader.data)),
        6: ("Q", len(reader.data)),
        8: ("Q", executable.base),  # LOAD_DELTA
        9: ("Q", executable.base),
        10: ("Q", len(executable.image.data)),
        11: ("I", len(uri)),
        12: (f"{len(uri)}s", uri.encode()),
    }
    answer(call, answers, attribute, out)
