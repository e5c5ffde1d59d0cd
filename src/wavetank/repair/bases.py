"""Whether an address that lies in the code is used as one of code, or as the base of some other address.

This follows the registers that hold the address, and their copies, along every path until they are jumped
through or overwritten.
"""

from wavetank.analysis import Block
from wavetank.isa.instruction import Instruction

ENDS_A_SUM = ("s_addc_u32", "s_subb_u32", "s_add_u64")
_SCALAR_COPIES = ("s_mov_b32", "s_mov_b64", "s_cselect_b32", "s_cselect_b64")
_VECTOR_COPIES = ("v_mov_b32", "v_mov_b64", "v_cndmask_b32", "v_readfirstlane_b32")
_OFFSETS = (
    *("s_add_u32", "s_add_i32", "s_add_u64", "s_sub_u32", "s_sub_i32", "s_sub_u64"),
    *("v_add_co_u32", "v_sub_co_u32", "v_subrev_co_u32", "v_add_u64", "v_sub_u64"),
    *("v_lshl_add_u64", "v_mad_u64_u32", "v_mad_i64_i32"),
)


def is_base(block: Block, index: int, *, function: bool) -> bool:
    """Whether the sum that an s_getpc starts is then put to any use but a jump.

    The address of a `function` may also be stored, compared and passed on, as function pointers are.
    """
    pair = block.instructions[index].operands["sdst"].registers
    copies = _SCALAR_COPIES + _VECTOR_COPIES if function else _SCALAR_COPIES
    pending = [(block, index + 1, pair, False)]
    seen = set[Block]()
    for block, start, held, summed in pending:
        for instruction in block.instructions[start:]:
            if not summed:  # the address is not complete until its distance has been added
                summed = instruction.opcode.operation in ENDS_A_SUM and bool(instruction.writes & pair)
                continue
            reads = instruction.reads & ~instruction.merges & held
            if reads and "indirect" in instruction.opcode.traits:
                break
            copied = 0
            halves = filter(None, (instruction, instruction.partner)) if reads else ()
            for half in halves:
                if half.opcode.operation in copies:
                    copied |= _copied(half, held)
                elif not function or _adds_or_loads(half, held):
                    return True
            held = (held & ~instruction.writes) | copied
            if not held:
                break
        else:
            fresh = [each for each in block.successors if each not in seen]
            seen.update(fresh)
            pending += [(each, 0, held, summed) for each in fresh]
    return False


def _reads(instruction: Instruction, roles: tuple[str, ...], held: int) -> bool:
    return any(operand.registers & held for role, operand in instruction.operands.items() if role in roles)


def _copied(instruction: Instruction, held: int) -> int:
    result = instruction.operands.get("vdst") or instruction.operands["sdst"]
    return result.registers if _reads(instruction, ("src0", "src1"), held) else 0


def _adds_or_loads(instruction: Instruction, held: int) -> bool:
    if instruction.opcode.operation in _OFFSETS:
        return _reads(instruction, ("src0", "src1", "src2"), held)
    return _reads(instruction, ("addr", "saddr", "rsrc"), held)
