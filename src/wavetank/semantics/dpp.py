"""Data-parallel primitives: the first source comes from another lane, and some lanes write nothing."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from wavetank.findings import UnsupportedError
from wavetank.isa import dpp
from wavetank.isa.instruction import Instruction
from wavetank.lanes import TRUE, Value, constant, select
from wavetank.semantics.execution import Execution
from wavetank.semantics.shuffles import shuffle
from wavetank.semantics.wave import Wave

Pattern: TypeAlias = Callable[[int], int | None]  # the lane that each lane reads, or None for out of range

# The place to read in a row of 16, from the reader's place and the control's low four bits.
_IN_ROW: dict[int, Callable[[int, int], int]] = {
    dpp.ROW_SHL: lambda place, n: place + n,
    dpp.ROW_SHR: lambda place, n: place - n,
    dpp.ROW_ROR: lambda place, n: (place - n) % 16,
    dpp.ROW_SHARE: lambda place, n: n,
    dpp.ROW_XMASK: lambda place, n: place ^ n,
}
_MIRRORS: dict[int, Pattern] = {
    dpp.ROW_MIRROR: lambda lane: lane ^ 15,
    dpp.ROW_HALF_MIRROR: lambda lane: lane ^ 7,
}
_ACROSS_ROWS: dict[int, Pattern] = {
    dpp.WAVE_SHL: lambda lane: lane + 1 if lane < 63 else None,
    dpp.WAVE_ROL: lambda lane: (lane + 1) % 64,
    dpp.WAVE_SHR: lambda lane: lane - 1 if lane else None,
    dpp.WAVE_ROR: lambda lane: (lane - 1) % 64,
    dpp.ROW_BCAST_15: lambda lane: (lane & 48) - 1 if lane >= 16 else None,
    dpp.ROW_BCAST_31: lambda lane: 31 if lane >= 32 else None,
}


def within_groups(size: int, selectors: int) -> Pattern:
    """The same permutation in every group of lanes, from a packed selector for each place in a group."""
    bits = size.bit_length() - 1

    def source(lane: int) -> int:
        place = lane % size
        return lane - place + (selectors >> bits * place) % size

    return source


def _within_row(step: Callable[[int, int], int], count: int, lane: int) -> int | None:
    place = step(lane % 16, count)
    return lane - lane % 16 + place if 0 <= place < 16 else None


def _pattern(wave: Wave, control: int) -> Pattern:
    if control in dpp.QUAD_PERMUTATIONS:
        return within_groups(4, control)
    if step := _IN_ROW.get(control & ~15):
        return partial(_within_row, step, control & 15)
    if control in _MIRRORS:
        return _MIRRORS[control]
    if control in _ACROSS_ROWS and not wave.target.has("gfx10-insts"):
        return _ACROSS_ROWS[control]
    raise UnsupportedError(f"the DPP control {control:#x} is reserved on {wave.target.name}")


class Permuted(Execution):
    """Shuffles src0 before the definition runs. Lanes that are masked, or have no source, write nothing."""

    def __init__(self, wave: Wave, instruction: Instruction) -> None:
        super().__init__(wave, instruction)
        if instruction.extension == "dpp8":
            pattern = within_groups(8, self.field("dpp8"))
            skips = False
        else:
            pattern = _pattern(wave, self.field("dpp_ctrl"))
            skips = not self.field("bound_ctrl")
        self._source: list[Value] = []
        self._enabled = self._unmasked_lanes()
        for dword in super().dwords("src0", all_lanes=True) if "src0" in self.operands else ():
            value, *found = shuffle(wave, dword, pattern, inactive=bool(self.field("fi")), reports=skips)
            self._source.append(value)
            if skips:
                self._enabled &= found[0] != 0

    def _unmasked_lanes(self) -> Value:
        rows = self.field("row_mask", dpp.EVERY)
        banks = self.field("bank_mask", dpp.EVERY)
        if rows == banks == dpp.EVERY:
            return TRUE
        lanes = 0
        for lane in range(self.wave.size):
            row, place = divmod(lane, 16)
            if rows >> row & 1 and banks >> place // 4 & 1:
                lanes |= 1 << lane
        return self.wave.lane_bit(constant(lanes, self.wave.mask_type))

    def dwords(self, role: str, *, all_lanes: bool = False) -> list[Value]:
        return self._source if role == "src0" else super().dwords(role, all_lanes=all_lanes)

    def _set_vector(self, role: str, offset: int, value: Value) -> None:
        super()._set_vector(role, offset, select(self._enabled, value, self._vector(role, offset)))

    def mask_of(self, condition: Value) -> Value:
        return super().mask_of(condition & self._enabled)
