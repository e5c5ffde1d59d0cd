"""Branches, calls, traps, and the instructions that only wait or hint."""

from collections.abc import Callable

from wavetank.isa.instruction import VCC
from wavetank.lanes import FALSE, U64, Value
from wavetank.rules.isa import ISA_ILLEGAL_INSTRUCTION, ISA_JUMP_OUTSIDE_CODE
from wavetank.rules.trap import TRAP_REACHED, TRAP_WAVE_HALTED
from wavetank.semantics.access import Fence
from wavetank.semantics.execution import Execution
from wavetank.semantics.registry import defines, family
from wavetank.semantics.wave import Fault, Wave

DEBUG_TRAP = 3


def branch_target(x: Execution) -> int:
    address = x.instruction.branch_target(x.wave.address)
    assert address is not None
    return address


def next_pc(wave: Wave) -> Value:
    return wave.state("dispatch.code_base") + wave.next_address


def jump(wave: Wave, address: Value, *, returns: bool = False) -> None:
    outside = address - wave.state("dispatch.code_base") >= wave.state("dispatch.code_size")
    fault = Fault(
        ISA_JUMP_OUTSIDE_CODE,
        "jump to {detail:#x}, which is outside the code object",
        "check the function pointer or return address; an undefined function has address 0",
    )
    wave.fail(fault, outside, address)
    wave.jump(address, returns=returns)


@defines("s_branch")
def branch(x: Execution) -> None:
    x.wave.branch(branch_target(x))


@family(
    s_cbranch_scc0=lambda wave: ~wave.scc,
    s_cbranch_scc1=lambda wave: wave.scc,
    s_cbranch_vccz=lambda wave: wave.mask(VCC) == 0,
    s_cbranch_vccnz=lambda wave: wave.mask(VCC) != 0,
    s_cbranch_execz=lambda wave: wave.exec == 0,
    s_cbranch_execnz=lambda wave: wave.exec != 0,
)
def branch_if(condition: Callable[[Wave], Value], x: Execution) -> None:
    x.wave.branch(branch_target(x), condition(x.wave))


@defines("s_cbranch_cdbgsys", "s_cbranch_cdbguser", "s_cbranch_cdbgsys_or_user", "s_cbranch_cdbgsys_and_user")
def branch_if_debugged(x: Execution) -> None:
    """Only a hardware debugger sets the bits that these test."""
    x.wave.branch(branch_target(x), FALSE)


@defines("s_getpc_b64")
def get_pc(x: Execution) -> None:
    x.write("sdst", next_pc(x.wave))


@defines("s_setpc_b64")
def set_pc(x: Execution) -> None:
    jump(x.wave, x.src(0, U64))


@defines("s_add_pc_i64")
def add_pc(x: Execution) -> None:
    offset = x.src(0, U64)
    if offset.known is None:
        jump(x.wave, next_pc(x.wave) + offset)
    else:
        x.wave.branch((x.wave.next_address + offset.known) & U64.ones)


@defines("s_swappc_b64")
def swap_pc(x: Execution) -> None:
    x.write("sdst", next_pc(x.wave))
    jump(x.wave, x.src(0, U64), returns=True)


@defines("s_call_b64")
def call(x: Execution) -> None:
    x.write("sdst", next_pc(x.wave))
    jump(x.wave, x.wave.state("dispatch.code_base") + branch_target(x), returns=True)


@defines("s_endpgm", "s_endpgm_saved", "s_endpgm_ordered_ps_done")
def end(x: Execution) -> None:
    x.wave.end()


@defines("s_trap")
def trap(x: Execution) -> None:
    number = x.field("imm") & 0xFF
    if number != DEBUG_TRAP:  # with no debugger, the handler returns from that one at once
        help = "look for an assert, abort, __builtin_trap or unreachable point at this line"
        x.wave.fail(Fault(TRAP_REACHED, f"the kernel trapped (s_trap {number})", help))


@defines("s_sendmsghalt")
def halt(x: Execution) -> None:
    help = "remove the halt, or find why it was reached"
    x.wave.fail(Fault(TRAP_WAVE_HALTED, "the wave halted itself", help))


@defines("s_sethalt")
def set_halt(x: Execution) -> None:
    if x.field("imm") & 1:
        halt(x)


@defines("s_setkill")
def kill(x: Execution) -> None:
    if x.field("imm") & 1:
        x.wave.end()


@defines("s_code_end", "v_illegal")
def illegal(x: Execution) -> None:
    message = f"{x.instruction.opcode.mnemonic} is illegal to run"
    x.wave.fail(Fault(ISA_ILLEGAL_INSTRUCTION, message, "end every path with s_endpgm or a return"))


@defines("s_sleep", "s_sleep_var", "s_monitor_sleep")
def sleep(x: Execution) -> None:
    x.wave.call(Fence(polls=True))


@defines("s_waitcnt", "s_waitcnt_vmcnt", "s_waitcnt_vscnt", "s_waitcnt_expcnt", "s_waitcnt_lgkmcnt")
@defines("s_wait_loadcnt", "s_wait_storecnt", "s_wait_samplecnt", "s_wait_bvhcnt", "s_wait_expcnt")
@defines("s_wait_dscnt", "s_wait_kmcnt", "s_wait_xcnt", "s_wait_asynccnt", "s_wait_tensorcnt")
@defines("s_wait_loadcnt_dscnt", "s_wait_storecnt_dscnt", "s_waitcnt_depctr", "s_wait_idle", "s_wait_event")
def wait(x: Execution) -> None:
    """Emulated memory and arithmetic finish at once. A check says whether the waits suffice on hardware."""


@defines("s_nop", "v_nop", "v_pipeflush", "s_delay_alu", "s_clause", "s_setprio", "s_setprio_inc_wg")
@defines("s_wakeup", "s_wakeup_barrier", "s_icache_inv", "s_inst_prefetch", "s_version", "s_sendmsg")
@defines("s_incperflevel", "s_decperflevel", "s_ttracedata", "s_ttracedata_imm")
def nothing(x: Execution) -> None:
    """These affect only timing, or hardware that is not emulated."""
