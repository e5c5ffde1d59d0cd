"""Branches that split EXEC: GCN's fork and join stack, and RDNA's loop over the halves of a wave."""

from wavetank.isa.instruction import EXEC
from wavetank.lanes import U32, U64, Value, count_ones, join, select, split
from wavetank.semantics import indexing
from wavetank.semantics.control import branch_target, jump, next_pc
from wavetank.semantics.execution import Execution
from wavetank.semantics.hardware_registers import FORKS
from wavetank.semantics.registry import defines


def _fork(x: Execution, target: Value) -> None:
    """The path with fewer lanes runs first, and the other waits on a stack in the first SGPRs."""
    wave = x.wave
    onward = next_pc(x.wave)
    exec = wave.exec
    depth = wave.scalar(FORKS)
    condition = x.src(0, U64)
    passed, failed = exec & condition, exec & ~condition
    splits = (passed != 0) & (failed != 0)
    takes = select(splits, count_ones(passed) <= count_ones(failed), failed == 0)
    entry = *split(select(takes, failed, passed)), *split(select(takes, onward, target))
    for register, value in enumerate(entry):
        indexing.write_scalar(wave, register, select(splits, 4 * depth, -1), value)
    wave.set_scalar(FORKS, depth + splits.to(U32) & 7)
    wave.set_scalars(EXEC, select(takes, passed, failed))
    jump(wave, select(takes, target, onward))


@defines("s_cbranch_i_fork")
def _fork_to_label(x: Execution) -> None:
    _fork(x, x.wave.state("dispatch.code_base") + branch_target(x))


@defines("s_cbranch_g_fork")
def _fork_to_address(x: Execution) -> None:
    _fork(x, x.src(1, U64))


@defines("s_cbranch_join")
def _join(x: Execution) -> None:
    wave = x.wave
    done = wave.scalar(FORKS) == x.src(0, U32)
    depth = wave.scalar(FORKS) - (~done).to(U32) & 7
    entry = [indexing.read_scalar(wave, register, 4 * depth) for register in range(4)]
    wave.set_scalar(FORKS, depth)
    wave.set_scalars(EXEC, select(done, wave.exec, join(*entry[:2])))
    jump(wave, select(done, next_pc(wave), join(*entry[2:])))


@defines("s_subvector_loop_begin")
def _begin_subvector_loop(x: Execution) -> None:
    low, high = split(x.wave.pair(EXEC))
    idle = low | high == 0
    x.write("src0", select(idle, x.src(0, U32), select(low == 0, low, high)))
    x.wave.set_scalar(EXEC + 1, select(low == 0, high, 0))
    x.wave.branch(branch_target(x), idle)


@defines("s_subvector_loop_end")
def _end_subvector_loop(x: Execution) -> None:
    low, high = split(x.wave.pair(EXEC))
    saved = x.src(0, U32)
    again = (high == 0) & (saved != 0)
    x.write("src0", select(again, low, saved))
    x.wave.set_scalar(EXEC, select(high != 0, saved, select(again, 0, low)))
    x.wave.set_scalar(EXEC + 1, select(again, saved, high))
    x.wave.branch(branch_target(x), again)
