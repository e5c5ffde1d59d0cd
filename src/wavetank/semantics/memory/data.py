"""The data of a load or store: how much of it there is, and where in its register it goes."""

from typing import NamedTuple

from wavetank.isa.halves import loads_keep_other_half
from wavetank.lanes import I32, U32, Value, constant
from wavetank.semantics.access import Fence, dwords_for
from wavetank.semantics.execution import Execution

LOW, HIGH = 0, 16  # the first bits of a register's halves


class Data(NamedTuple):
    size: int  # bytes in memory
    signed: bool = False
    half: int | None = None  # the first bit of the half register that a D16 form uses

    @property
    def dwords(self) -> int:
        return dwords_for(self.size)


def extended(value: Value, data: Data) -> Value:
    return value.view(I32).field(0, 8 * data.size).bits if data.signed else value


def write_loaded(x: Execution, data: Data, values: list[Value]) -> None:
    """With `data.half`, the last value fills only that half of its register."""
    values = [extended(value, data) for value in values]
    if data.half is not None:
        values[-1] = (values[-1] & 0xFFFF) << data.half
        if loads_keep_other_half(x.target):
            values[-1] |= x.dwords("vdst")[len(values) - 1] & 0xFFFF0000 >> data.half
    # TFE asks for one more dword, which would be set if the memory were not resident.
    if x.field("tfe"):
        values.append(constant(0, U32))
    x.write_dwords("vdst", values)


def write_old(x: Execution, values: list[Value]) -> None:
    """Gives an atomic's result to the forms that return it."""
    for role in x.operands.keys() & {"vdst", "sdst"}:
        x.write_dwords(role, values)


def to_store(x: Execution, data: Data, role: str = "data") -> list[Value]:
    return [value >> (data.half or 0) for value in x.dwords(role)[: data.dwords]]


def order(x: Execution) -> None:
    """Call before a global access. One that other workgroups can see at once may be part of a wait."""
    returns = "vdst" in x.operands or "sdst" in x.operands
    coherent = any(x.field(bit) for bit in ("glc", "sc0", "sc1", "scope"))
    if coherent or (returns and "atomic" in x.instruction.opcode.traits):
        x.wave.call(Fence(polls=returns))
