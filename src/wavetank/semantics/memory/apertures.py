"""What must hold for a flat or scratch instruction to reach private memory."""

from wavetank.isa.instruction import FLAT_SCRATCH
from wavetank.lanes import U64, Value, split
from wavetank.rules.memory import MEMORY_INSTRUCTION_MISUSED
from wavetank.rules.stack import STACK_FLAT_SCRATCH_NOT_SET
from wavetank.semantics.addresses import SCRATCH_BASE, SHARED_BASE, flat_scratch_base, is_private
from wavetank.semantics.execution import Execution
from wavetank.semantics.wave import Fault

_FOREIGN = "the address is in another work-item's private memory, which is not emulated"
_WIDE_ATOMIC = Fault(
    MEMORY_INSTRUCTION_MISUSED, "a 64-bit atomic on private memory", "use a plain load and store there"
)


def in_lds(address: Value) -> Value:
    return split(address)[1] == SHARED_BASE >> 32


def _in_private(address: Value) -> Value:
    return is_private(split(address)[1])


def _has_stack(x: Execution) -> bool:
    """Without one, any private access is reported as an overflow."""
    kernel = x.wave.kernel
    return bool(kernel.scratch_size or kernel.dynamic_stack)


def check_flat_scratch(x: Execution, address: Value | None = None) -> None:
    """For a scratch instruction, or for the lanes of a flat one whose address is private."""
    wave = x.wave
    if x.target.has("architected-flat-scratch") or not (wave.strict and _has_stack(x)):
        return
    offset = wave.state("index") * wave.state("scratch_size") * wave.size
    if x.target.has("gfx9-insts"):
        held = wave.pair(FLAT_SCRATCH)
        wanted = offset.to(U64) + SCRATCH_BASE
        cure = "set it to flat scratch init plus the wave's private segment offset"
    else:
        held = wave.scalar(FLAT_SCRATCH + 1)
        wanted = offset >> 8
        cure = "set flat_scratch_hi to flat scratch init plus the wave's private segment offset, over 256"
    lanes = wave.exec if address is None else x.mask_of(_in_private(address))
    message = "private memory is accessed, but FLAT_SCRATCH ({detail:#x}) is not this wave's stack"
    wave.fail(Fault(STACK_FLAT_SCRATCH_NOT_SET, message, cure), (held != wanted) & (lanes != 0), held)


def check_flat(x: Execution, address: Value, *, wide_atomic: bool) -> None:
    wave = x.wave
    check_flat_scratch(x, address)
    if wide_atomic and wave.strict and x.target.has("gfx11-insts"):
        wave.fail(_WIDE_ATOMIC, x.mask_of(_in_private(address)) != 0)
    if x.target.has("globally-addressable-scratch") and _has_stack(x):
        own = split(flat_scratch_base(wave))[1] + (wave.lane_id << 20)
        wave.fail(_FOREIGN, x.mask_of(_in_private(address) & (split(address)[1] != own)) != 0)
