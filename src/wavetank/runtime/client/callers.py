"""Whether a program looks at the status that a call returns to it.

The status comes back in EAX. This follows the caller's x86-64 code from the return address, along every
branch and out through returns, until something reads that register or replaces it. Compilers use a result
within a few plain instructions, so only those are known here. Any other ends the search along its path.
"""

from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from wavetank.runtime.client.process import BadAddress, Process

_MOST_STEPS = 200
_LONGEST = 15  # bytes of an instruction
_OPERAND_SIZE = 0x66
_PREFIXES = (_OPERAND_SIZE, 0xF2, 0xF3, 0x2E, 0x3E, 0x64)
_ESCAPE = 0x0F
_EAX = 0

_REX_PREFIXES = range(0x40, 0x50)
_REX_W = 8  # a 64-bit operand
_REX_R = 4  # these three are the top bits of the reg field, the index, and the r/m field or the base
_REX_X = 2
_REX_B = 1

# The mod field of a ModRM byte, and two values of its r/m field.
_DIRECT = 3  # the operand is a register
_DISPLACEMENT_SIZES = {0: 0, 1: 1, 2: 4}
_HAS_SIB = 4
_NO_BASE = 5


class Effect(Enum):
    READS = auto()
    PASSES = auto()  # leaves EAX alone
    LOSES = auto()  # replaces it, calls something, or is not known
    JUMPS = auto()
    BRANCHES = auto()
    RETURNS = auto()
    SWITCHES = auto()  # jumps to the address in a register


class Step(NamedTuple):
    effect: Effect
    length: int = 0
    distance: int = 0  # of a jump, from the next instruction


class _Form(NamedTuple):
    """What an instruction with a ModRM byte does to the general register that each field may name."""

    reg: Effect
    rm: Effect
    immediate: int = 0  # bytes


_READS = Effect.READS
_PASSES = Effect.PASSES
_LOSES = Effect.LOSES
_ARITHMETIC = [row + column for row in range(0, 0x40, 8) for column in range(4)]  # add, or ... xor, cmp
_CLEARING = (0x29, 0x2B, 0x31, 0x33)  # sub and xor, if a register is both operands
_VECTOR = [0x0F10, 0x0F11, 0x0F28, 0x0F29, 0x0F57, 0x0F6F, 0x0F7F, 0x0FD6, 0x0FEF]  # SSE moves and xors
_GROUP_5 = 0xFF  # the reg field chooses among inc, dec, calls, jumps and push
_FORMS = {
    **dict.fromkeys([*_ARITHMETIC, 0x84, 0x85, 0x87], _Form(_READS, _READS)),  # also test and xchg
    **dict.fromkeys(range(0x0F40, 0x0F50), _Form(_READS, _READS)),  # cmov
    **dict.fromkeys([0x88, 0x89], _Form(_READS, _LOSES)),  # mov, from reg
    **dict.fromkeys([0x8A, 0x8B, 0x63, 0x8D], _Form(_LOSES, _READS)),  # mov, movsxd and lea, to reg
    **dict.fromkeys([0x0FB6, 0x0FB7, 0x0FBE, 0x0FBF], _Form(_LOSES, _READS)),  # movzx and movsx
    **dict.fromkeys([0x80, 0x83, 0xC1], _Form(_PASSES, _READS, 1)),  # arithmetic and shifts by a constant
    0x81: _Form(_PASSES, _READS, 4),
    0xC6: _Form(_PASSES, _LOSES, 1),  # mov of a constant
    0xC7: _Form(_PASSES, _LOSES, 4),
    _GROUP_5: _Form(_PASSES, _READS),  # inc and dec
    **dict.fromkeys([*_VECTOR, 0x0F1E, 0x0F1F], _Form(_PASSES, _PASSES)),  # also endbr and nop
}
_NOPS = (0x0F1E, 0x0F1F)  # whose addresses mean nothing
# Arithmetic on the accumulator and a constant, its sign extension, and its tests.
_ON_EAX = {row + column for row in range(0, 0x40, 8) for column in (4, 5)} | {0x98, 0xA8, 0xA9}
_PUSH = 0x50  # these three have a register added
_POP = 0x58
_MOVE_CONSTANT = 0xB8
_RETURN = 0xC3
_LEAVE = 0xC9
_NOP = 0x90
_SHORT_JUMP = 0xEB
_JUMP = 0xE9
_SHORT_BRANCHES = range(0x70, 0x80)
_BRANCHES = range(0x0F80, 0x0F90)
_DECREMENT = 1  # these two are in group 5
_INDIRECT_JUMP = 4


def decode(code: bytes) -> Step:
    """What the first instruction does to EAX."""
    at = 0
    while at < _LONGEST and code[at] in _PREFIXES:
        at += 1
    narrow = _OPERAND_SIZE in code[:at]
    rex = 0
    if code[at] in _REX_PREFIXES:
        rex = code[at]
        at += 1
    size = 2 if code[at] == _ESCAPE else 1
    opcode = int.from_bytes(code[at : at + size], "big")
    if opcode in _FORMS:
        return _with_operands(code, at + size, opcode, rex, narrow)
    return _plain(code, at + size, opcode, rex)


def _plain(code: bytes, at: int, opcode: int, rex: int) -> Step:
    """An instruction with no ModRM byte. `at` is just past its opcode."""

    def jump(effect: Effect, size: int) -> Step:
        return Step(effect, at + size, int.from_bytes(code[at : at + size], "little", signed=True))

    family = opcode & ~7
    replaced = _LOSES if _register(opcode, rex & _REX_B) == _EAX else _PASSES
    if opcode in _ON_EAX:
        return Step(_READS)
    if family == _PUSH or opcode in (_LEAVE, _NOP):  # RAX is pushed only to align the stack
        return Step(_PASSES, at)
    if family == _POP:
        return Step(replaced, at)
    if family == _MOVE_CONSTANT:
        return Step(replaced, at + (8 if rex & _REX_W else 4))
    if opcode in (_SHORT_JUMP, _JUMP):
        return jump(Effect.JUMPS, 1 if opcode == _SHORT_JUMP else 4)
    if opcode in _SHORT_BRANCHES:
        return jump(Effect.BRANCHES, 1)
    if opcode in _BRANCHES:
        return jump(Effect.BRANCHES, 4)
    return Step(Effect.RETURNS if opcode == _RETURN else _LOSES)


def _register(bits: int, extended: int) -> int:
    return bits & 7 | (8 if extended else 0)


def _with_operands(code: bytes, at: int, opcode: int, rex: int, narrow: bool) -> Step:
    """An instruction whose ModRM byte is at `at`."""
    form = _FORMS[opcode]
    modrm = code[at]
    reg = _register(modrm >> 3, rex & _REX_R)
    rm = _register(modrm, rex & _REX_B)
    direct = modrm >> 6 == _DIRECT
    if opcode == _GROUP_5 and reg > _DECREMENT:  # a call, a jump or a push
        return Step(Effect.SWITCHES if direct and reg == _INDIRECT_JUMP else _LOSES)
    if direct and opcode in _CLEARING and reg == rm == _EAX:
        return Step(_LOSES)
    effects = [form.reg] if reg == _EAX else []
    length = 1
    if not direct:
        length, registers = _address(code[at:], rex)
        if _EAX in registers and opcode not in _NOPS:
            effects.append(_READS)
    elif rm == _EAX:
        effects.append(form.rm)
    effect = next((each for each in (_READS, _LOSES) if each in effects), _PASSES)
    return Step(effect, at + length + (min(form.immediate, 2) if narrow else form.immediate))


def _address(code: bytes, rex: int) -> tuple[int, list[int]]:
    """A memory operand's length, from its ModRM byte on, and the registers that it adds."""
    mode = code[0] >> 6
    base = code[0] & 7
    length = 1
    registers = []
    if base == _HAS_SIB:  # a second byte has the base and an index
        length = 2
        base = code[1] & 7
        registers.append(_register(code[1] >> 3, rex & _REX_X))
    if mode == 0 and base == _NO_BASE:  # only a 32-bit displacement, perhaps from RIP
        return length + 4, registers
    return length + _DISPLACEMENT_SIZES[mode], [*registers, _register(base, rex & _REX_B)]


def reads_status(process: Process, returns: list[int]) -> bool:
    """`returns` has the call's return addresses in the program, innermost first."""
    paths = [(0, address) for address in returns[:1]]  # each a frame's depth and an address
    seen: set[tuple[int, int]] = set()
    while paths and len(seen) < _MOST_STEPS:
        depth, address = place = paths.pop()
        if place in seen:
            continue
        seen.add(place)
        step = Step(_LOSES)
        with suppress(BadAddress):
            step = decode(process.read(address, 2 * _LONGEST))
        # libffi picks the code that stores a result by its type, and so hands it to an interpreter.
        if step.effect is _READS or (step.effect is Effect.SWITCHES and not depth):
            return True
        if step.effect in (Effect.JUMPS, Effect.BRANCHES):
            paths.append((depth, address + step.length + step.distance))
        if step.effect in (_PASSES, Effect.BRANCHES):
            paths.append((depth, address + step.length))
        if step.effect is Effect.RETURNS and depth + 1 < len(returns):
            paths.append((depth + 1, returns[depth + 1]))
    return False
