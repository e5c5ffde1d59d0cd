"""Starting and stopping, statuses, and extensions."""

import time

from wavetank.runtime.call import Call
from wavetank.runtime.hsa import executables, memory, native
from wavetank.runtime.hsa.base import FREQUENCY, Answers, Code, answer, api, look_up, require
from wavetank.runtime.hsa.state import Runtime, runtime
from wavetank.runtime.probes import Probe
from wavetank.runtime.table import Int, Ptr, Short, Size

_LOADER = 0x201
_EXTENSIONS = {
    0: "HSA_EXTENSION_FINALIZER",
    1: "HSA_EXTENSION_IMAGES",
    2: "HSA_EXTENSION_PERFORMANCE_COUNTERS",
    3: "HSA_EXTENSION_PROFILING_EVENTS",
    0x200: "HSA_EXTENSION_AMD_PROFILER",
    _LOADER: "HSA_EXTENSION_AMD_LOADER",
    0x202: "HSA_EXTENSION_AMD_AQLPROFILE",
    0x203: "HSA_EXTENSION_AMD_PC_SAMPLING",
}


@api.function()
def hsa_init(call: Call, give_up: Ptr) -> None:
    state = call.session.state(Runtime)
    state.users, state.give_up = state.users + 1, give_up


@api.function(sited=True)
def hsa_shut_down(call: Call) -> None:
    state = runtime(call)
    if state.users == 1:
        for queue in list(state.processor.queues.values()):
            state.processor.destroy(call, queue)
        state.processor.clear()
        for program in list(state.programs):
            executables.hsa_executable_destroy(call, program)
        for buffer in state.buffers:
            memory.release(call, buffer)
        state.readers.clear()
        state.groups.clear()
        state.event_handlers.clear()
    state.users -= 1


@api.function()
def hsa_amd_register_system_event_handler(call: Call, callback: Ptr, data: Ptr) -> None:
    state = runtime(call)
    require(callback)
    call.start_errands()
    state.event_handlers.append((callback, data))


@api.function()
def hsa_status_string(call: Call, status: Int, out: Ptr) -> None:
    code = look_up({code.value: code for code in Code}, status, Code.INVALID_ARGUMENT)
    words = code.name.lower().replace("_", " ").capitalize()
    call.process.put(out, "Q", call.session.constant(f"{code.spelled}: {words}.".encode()))


@api.function()
def hsa_system_get_info(call: Call, attribute: Int, out: Ptr) -> None:
    device = next(iter(runtime(call).devices.values()))
    answers: Answers = {
        0: ("H", 1),  # VERSION_MAJOR
        1: ("H", 1),  # VERSION_MINOR
        2: ("Q", time.monotonic_ns()),  # TIMESTAMP
        3: ("Q", FREQUENCY),
        4: ("Q", (1 << 64) - 1),  # SIGNAL_MAX_WAIT
        5: ("I", 0),  # ENDIANNESS
        6: ("I", 1),  # MACHINE_MODEL
        7: ("128s", (1 << _LOADER).to_bytes(128, "little")),  # EXTENSIONS
        0x200: ("Q", call.session.constant(b"wavetank")),  # BUILD_VERSION
        **dict.fromkeys(range(0x201, 0x206), ("?", False)),  # SVM, MWAITX, DMABUF and virtual memory
        0x206: ("?", bool(device.target.xnack)),
        0x207: ("H", 1),  # EXT_VERSION_MAJOR
        0x208: ("H", 0),
    }
    answer(call, answers, attribute, out)


@api.function()
def hsa_extension_get_name(call: Call, extension: Short, out: Ptr) -> None:
    runtime(call)
    name = look_up(_EXTENSIONS, extension, Code.INVALID_ARGUMENT)
    call.process.put(out, "Q", call.session.constant(name.encode()))


@api.function()
def hsa_system_extension_supported(
    call: Call, extension: Short, major: Short, minor: Short, out: Ptr
) -> None:
    runtime(call)
    require(extension in _EXTENSIONS)
    call.process.put(out, "?", (extension, major) == (_LOADER, 1) and minor <= 3)


@api.function()
def hsa_system_major_extension_supported(
    call: Call, extension: Short, major: Short, minor: Ptr, out: Ptr
) -> None:
    hsa_system_extension_supported(call, extension, major, 0, out)
    call.process.put(minor, "H", 3 * (extension == _LOADER))


@api.function()
def hsa_agent_extension_supported(
    call: Call, extension: Short, agent: Ptr, _major: Short, _minor: Short, out: Ptr
) -> None:
    runtime(call).agent(agent)
    require(extension in _EXTENSIONS)
    call.process.put(out, "?", False)


@api.function()
def hsa_agent_major_extension_supported(
    call: Call, extension: Short, agent: Ptr, major: Short, _minor: Ptr, out: Ptr
) -> None:
    hsa_agent_extension_supported(call, extension, agent, major, 0, out)


@api.function(exported=False)
def hsa_extension_table(call: Call, extension: Short, major: Short, size: Size, out: Ptr, table: Ptr) -> None:
    runtime(call)
    require(size, out)
    if (extension, major) != (_LOADER, 1):
        name = _EXTENSIONS.get(extension, f"extension {extension:#x}")
        raise Probe(Code.NOT_SUPPORTED, f"version {major} of {name} is not supported")
    call.process.write(out, call.process.read(table, min(size, 8 * len(native.LOADER))))
