"""The words that hazard rows are written in: kinds of instruction, and the registers that matter."""

from functools import lru_cache

from wavetank.isa.halves import Halves, halves
from wavetank.isa.hazards.cures import alu_count
from wavetank.isa.hazards.doubts import SHIPPED, doubt_if
from wavetank.isa.hazards.rows import EVERY_REGISTER, UNLINKED, Expiry, Pair, Registers, Side, Test
from wavetank.isa.immediates import hardware_field, wait_count_fields
from wavetank.isa.instruction import AGPR_BIT, EXEC, M0, VCC, VGPR_BIT, Instruction, Kind, Opcode
from wavetank.isa.targets import Target

VECTORS = ~(-1 << AGPR_BIT + 512) >> VGPR_BIT << VGPR_BIT
VGPRS = VECTORS & ~(-1 << AGPR_BIT)
AGPRS = VECTORS & ~VGPRS
SGPRS = ~(-1 << M0)  # with VCC and the trap temporaries
VCC_PAIR = 3 << VCC
EXEC_PAIR = 3 << EXEC
SCALAR_OPERANDS = SGPRS | 1 << M0 | EXEC_PAIR

_HIGH_HALVES = VECTORS.bit_length()  # a set of halves is a register set, with a second one from this bit
_WIDE_TYPES = frozenset({"b32", "f32", "b64", "f64", "v2b32", "v2f32", "mask", "raw"})
_whole_opcodes: dict[Opcode, bool] = {}

_OWN_WAITS = {"vmcnt": "s_waitcnt_vmcnt", "lgkmcnt": "s_waitcnt_lgkmcnt", "vscnt": "s_waitcnt_vscnt"}

MODE = 1  # the hardware register


def trait(*wanted: str, but: str = "") -> Test:
    """Has any of these traits, and none of those in `but`."""
    unwanted = but.split()
    return lambda i: not i.opcode.traits.isdisjoint(wanted) and i.opcode.traits.isdisjoint(unwanted)


def operation(*names: str) -> Test:
    return lambda i: i.opcode.operation in names


def both(first: Test, second: Test) -> Test:
    return lambda i: first(i) and second(i)


def either(*tests: Test) -> Test:
    return lambda i: any(test(i) for test in tests)


def anything(instruction: Instruction) -> bool:
    return True


def has_sdst(instruction: Instruction) -> bool:
    return "sdst" in instruction.operands


def writes_exec(instruction: Instruction) -> bool:
    return bool(instruction.writes & EXEC_PAIR)


VALU = trait("valu")
MEMORY = trait("vmem", "ds", "export")
SCALAR_VALU = both(VALU, either(has_sdst, writes_exec))  # VALU instructions with a scalar result
SETREG = operation("s_setreg_b32", "s_setreg_imm32_b32")
GETREG = operation("s_getreg_b32")
DIV_FMAS = operation("v_div_fmas_f32", "v_div_fmas_f64")
LANE_ACCESS = operation("v_readlane_b32", "v_writelane_b32", "v_readfirstlane_b32")
PERMLANE = both(trait("cross_lane", but="ds"), lambda i: not LANE_ACCESS(i))


def written(among: int) -> Registers:
    return lambda i: i.writes & among


def read(among: int) -> Registers:
    """Leaves out a destination that is read only because part of it is kept."""
    return lambda i: i.reads & among & ~i.merges


def touched(among: int) -> Registers:
    return lambda i: (i.reads | i.writes) & among


def _as_bits(parts: Halves) -> int:
    return parts.low & VECTORS | (parts.high & VECTORS) << _HIGH_HALVES


def _only_whole(instruction: Instruction) -> bool:
    """A quick way to tell, for the commonest instructions, that they use no half of a register."""
    opcode = instruction.opcode
    if opcode not in _whole_opcodes:
        wide = all(operand.type in _WIDE_TYPES for operand in instruction.operands.values())
        _whole_opcodes[opcode] = wide and "valu" in opcode.traits and "mix" not in opcode.traits
    return _whole_opcodes[opcode] and instruction.extension != "sdwa"


def _both_halves(registers: int) -> int:
    registers &= VECTORS
    return registers | registers << _HIGH_HALVES


def halves_read(instruction: Instruction, target: Target) -> int:
    if _only_whole(instruction):
        return _both_halves(instruction.reads & ~instruction.merges)
    return _as_bits(halves(instruction, target).reads)


def halves_written(instruction: Instruction, target: Target) -> int:
    if _only_whole(instruction) or not instruction.writes:
        return _both_halves(instruction.writes)
    return _as_bits(halves(instruction, target).writes)


def halves_touched(instruction: Instruction, target: Target) -> int:
    return halves_read(instruction, target) | halves_written(instruction, target)


def registers_of(bits: int) -> int:
    """The registers of which a set of halves has either half."""
    return (bits | bits >> _HIGH_HALVES) & VECTORS


def _not_rewritten(bits: int, pair: Pair) -> int:
    for instruction in pair.between:
        bits &= ~halves_written(instruction, pair.target)
    return bits


def reads_result(pair: Pair) -> bool:
    """Whether the victim reads a half that the trigger was the last to write."""
    shared = halves_written(pair.first, pair.target) & halves_read(pair.second, pair.target)
    return bool(_not_rewritten(shared, pair))


def overwrites_source(pair: Pair) -> bool:
    """Whether the victim writes a half that the trigger reads."""
    return bool(halves_read(pair.first, pair.target) & halves_written(pair.second, pair.target))


def roles(*names: str, among: int = EVERY_REGISTER) -> Registers:
    @lru_cache(1 << 12)
    def registers(instruction: Instruction) -> int:
        found = 0
        for name in names:
            if operand := instruction.operands.get(name):
                found |= operand.registers
        return found & among

    return registers


def only(test: Test) -> Registers:
    """For a party that depends on its fields, and whose registers do not matter."""
    return lambda i: UNLINKED if test(i) else 0


@lru_cache(1 << 12)
def scalar_sources(instruction: Instruction) -> int:
    """The scalar registers that it names as sources, lane masks aside."""
    found = 0
    for role, operand in instruction.operands.items():
        if operand.kind is Kind.SCALAR and role != "sdst" and operand.type != "mask":
            found |= operand.registers
    return found


def has_mask(instruction: Instruction) -> bool:
    """Whether it takes a lane mask, to select with or as a carry."""
    return "src2" in instruction.operands and instruction.operands["src2"].type == "mask"


def hardware_register(instruction: Instruction) -> int:
    return hardware_field(instruction.fields["imm"]).register


def names_register(*numbers: int) -> Registers:
    return only(lambda i: hardware_register(i) in numbers)


def drains(*counters: str) -> Expiry:
    """A wait for all of these dependency counters to reach zero."""

    def test(instruction: Instruction, target: Target) -> bool:
        name = instruction.opcode.operation
        return name == "s_wait_idle" or (
            name == "s_waitcnt_depctr"
            and all(alu_count(instruction.fields["imm"], counter, target) == 0 for counter in counters)
        )

    return test


def waits_for_zero(instruction: Instruction, counter: str, target: Target) -> bool:
    """Whether it waits for vmcnt, lgkmcnt or vscnt to reach zero."""
    name = instruction.opcode.operation
    if name == "s_waitcnt":
        field = wait_count_fields(target).get(counter)
        return field is not None and field.read(instruction.fields["imm"]) == 0
    return name == _OWN_WAITS[counter] and not instruction.fields["imm"] and not instruction.reads


def ended_by(test: Test, wait: Expiry | None = None) -> Expiry:
    return lambda i, target: test(i) or (wait is not None and wait(i, target))


SWAP_REMARK = "A warning at 1 wait state after v_permlane_swap, which AMD's shipped assembly has."
swap_doubt = doubt_if(lambda pair: PERMLANE(pair.first) and pair.between, SHIPPED)

ANYTHING = Side("any instruction", anything)
VALU_WRITES_VGPR = Side("a VALU instruction writes a vector register", VALU, written(VECTORS))
VALU_WRITES_SGPR = Side(
    "a VALU instruction writes an SGPR or VCC", both(VALU, has_sdst), written(SGPRS | 1 << M0)
)
VALU_WRITES_EXEC = Side("a VALU instruction writes EXEC", SCALAR_VALU, written(EXEC_PAIR))
V_CMPX = Side("v_cmpx writes EXEC", trait("compare", but="salu"), only(writes_exec))
TRANS_WRITES = Side("a transcendental instruction writes a VGPR", trait("trans"), written(VECTORS))
VALU_READS = Side("a VALU instruction reads it", VALU, read(VECTORS))
VALU_OVERWRITES = Side("a VALU instruction overwrites it", VALU, written(VECTORS))
PLAIN_VALU_READS = Side(
    "a VALU instruction that is not transcendental reads it", trait("valu", but="trans"), read(VECTORS)
)
