"""Sub-dword addressing: bytes and words of the sources, and of the destination."""

from wavetank.findings import UnsupportedError
from wavetank.isa import sdwa
from wavetank.isa.instruction import Operand
from wavetank.lanes import I32, U32, Value
from wavetank.semantics.execution import Execution

_PARTS = ((0, 8), (8, 8), (16, 8), (24, 8), (0, 16), (16, 16), (0, 32))  # first bit and width, by selector


class SubDword(Execution):
    def _part(self, field: str) -> tuple[int, int]:
        selector = self.field(field, sdwa.WHOLE_DWORD)
        if selector > sdwa.WHOLE_DWORD:
            raise UnsupportedError(f"{field}:{selector} is reserved")
        return _PARTS[selector]

    def dwords(self, role: str, *, all_lanes: bool = False) -> list[Value]:
        dwords = super().dwords(role, all_lanes=all_lanes)
        if role not in ("src0", "src1"):
            return dwords
        whole = dwords[0].view(I32 if self.operands[role].sext else U32)
        return [whole.field(*self._part(f"{role}_sel")).bits]

    def _keeps_other_half(self, operand: Operand) -> bool:
        return False  # dst_unused decides

    def _set_vector(self, role: str, offset: int, value: Value) -> None:
        first, width = self._part("dst_sel")
        unused = self.field("dst_unused")
        value = value.view(I32 if unused == sdwa.SIGN_EXTEND else U32).field(0, width).bits << first
        if unused == sdwa.PRESERVE:
            value |= self._vector(role, offset) & ~((1 << width) - 1 << first)
        super()._set_vector(role, offset, value)
