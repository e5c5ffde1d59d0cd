"""The registers that the code uses, against those that the descriptor provides.

The graph has the set of registers that each function reads and writes. Instructions are looked at only when
that set goes beyond the allocation, to say where.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import or_

from wavetank.checks.subject import Subject, warning_if
from wavetank.findings import Finding
from wavetank.isa.instruction import AGPR_BIT, FLAT_SCRATCH, M0, VCC, VGPR_BIT, XNACK_MASK, Instruction, Kind
from wavetank.objects.descriptor import GFX10, GFX90A
from wavetank.objects.kernel import special_sgprs
from wavetank.rounding import round_up
from wavetank.rules.descriptor import DESCRIPTOR_SCRATCH_NOT_ENABLED
from wavetank.rules.register import REGISTER_NOT_ALLOCATED

_SGPR_GRANULE = 16  # in which hardware allocates: twice the unit of the descriptor's count
_BLOCK = 32  # registers that a block load or store names
_FILE = (1 << (AGPR_BIT - VGPR_BIT)) - 1  # a bit for each register of a vector file
_PAIR = 0b11


def check_kernel(subject: Subject) -> Iterator[Finding]:
    if not subject.has_entry:
        return
    kernel = subject.kernel
    used = 0
    for function in subject.graph.functions:
        used |= function.reads | function.writes
    if used >> (VGPR_BIT + kernel.vgprs) and any(map(_moves_block, subject.instructions)):
        used = reduce(or_, (registers for _, registers in _uses(subject)))
    if not kernel.descriptor["enable_dynamic_vgpr"]:
        yield from _vgprs(subject, used)
    yield from _vectors(subject, used, "a", AGPR_BIT, kernel.agprs)
    if not subject.target.has(GFX10):
        yield from _scalars(subject, used)
    if subject.target.has("architected-flat-scratch") and not kernel.descriptor["enable_private_segment"]:
        yield from _scratch(subject)


def _vgprs(subject: Subject, used: int) -> Iterator[Finding]:
    kernel = subject.kernel
    vgprs = kernel.vgprs
    if kernel.wave_size == 64:
        vgprs += 8 * kernel.descriptor["shared_vgpr_count"]
    for finding in _vectors(subject, used, "v", VGPR_BIT, vgprs):
        # Beyond ACCUM_OFFSET are the AGPRs. Some of AMD's own assembly kernels use idle ones as VGPRs.
        beyond = (used >> VGPR_BIT & _FILE) >> vgprs
        idle = vgprs + beyond.bit_length() <= kernel.total_vgprs and not beyond & (used >> AGPR_BIT)
        hardware = "it works while those registers are not also used as AGPRs"
        yield replace(finding, **warning_if(idle, hardware))


def _scratch(subject: Subject) -> Iterator[Finding]:
    address = next(subject.places(lambda instruction: "scratch" in instruction.opcode.traits), None)
    if address is not None:
        yield subject.finding(
            DESCRIPTOR_SCRATCH_NOT_ENABLED,
            "this uses scratch, which the descriptor does not enable",
            "add .amdhsa_enable_private_segment 1, and give .amdhsa_private_segment_fixed_size",
            address,
        )


def _moves_block(instruction: Instruction) -> bool:
    return "vmem" in instruction.opcode.traits and any(
        operand.dwords == _BLOCK for operand in instruction.operands.values()
    )


def _uses(subject: Subject) -> Iterator[tuple[int, int]]:
    """Each address and its registers. Of a block of 32, only those that M0 is known to select count."""
    for block in subject.graph.blocks:
        selected = 0
        for address, instruction in block:
            registers = instruction.reads | instruction.writes
            operands = instruction.operands
            if _moves_block(instruction):
                first = VGPR_BIT + operands["vdst" if "vdst" in operands else "data"].index
                skipped = ~selected & ((1 << _BLOCK) - 1)
                registers &= ~(skipped << first)
                if where := operands.get("addr"):  # it may lie among the skipped ones
                    registers |= ((1 << where.dwords) - 1) << (VGPR_BIT + where.index)
            elif instruction.writes >> M0 & 1:
                source = operands["src0"] if instruction.opcode.operation == "s_mov_b32" else None
                selected = source.value if source and source.kind in (Kind.CONSTANT, Kind.LITERAL) else 0
            yield address, registers


def _beyond(subject: Subject, registers: int) -> list[int]:
    """The addresses of the instructions that use any of these registers."""
    return list(dict.fromkeys(address for address, used in _uses(subject) if used & registers))


def _first_used(subject: Subject, address: int, registers: int) -> int:
    """The highest of `registers` that the instruction at `address` uses."""
    found = (used & registers for at, used in _uses(subject) if at == address)
    return next(filter(None, found)).bit_length() - 1


def _vectors(subject: Subject, used: int, letter: str, first: int, allocated: int) -> Iterator[Finding]:
    """For one file of vector registers, whose bits start at `first`."""
    excess = used & (_FILE >> allocated << allocated << first)
    if not excess:
        return
    kernel = subject.kernel
    addresses = _beyond(subject, excess)
    number = _first_used(subject, addresses[0], excess) - first
    needed = excess.bit_length() - first
    cure = f"raise .amdhsa_next_free_vgpr to {needed}"
    if subject.target.has(GFX90A):
        agprs = (used >> AGPR_BIT).bit_length()
        offset = round_up(max((used >> VGPR_BIT & _FILE).bit_length(), 1), 4)
        cure = f"use .amdhsa_accum_offset {offset} and .amdhsa_next_free_vgpr {offset + agprs}"
    elif kernel.wave_size == 64 and subject.target.has(GFX10) and needed <= 2 * allocated:
        cure += ", or set the wave32 bit if this is wave32 code: the count is in fours for wave64"
    kind = "VGPRs" if letter == "v" else "AGPRs"
    yield subject.finding(
        REGISTER_NOT_ALLOCATED,
        f"{letter}{number} is used, but the descriptor allocates {allocated} {kind}",
        cure,
        addresses[0],
        count=len(addresses),
        details={"file": kind, "needed": needed, "allocated": allocated},
    )


def _special_sgprs(subject: Subject, used: int) -> int:
    written = reduce(or_, (function.writes for function in subject.graph.functions), 0)
    return special_sgprs(
        vcc=bool(used >> VCC & _PAIR),
        xnack_mask=bool(written >> XNACK_MASK & _PAIR),
        flat_scratch=bool(written >> FLAT_SCRATCH & _PAIR),
    )


def _scalars(subject: Subject, used: int) -> Iterator[Finding]:
    declared = subject.kernel.sgprs
    named = used & ((1 << VCC) - 1)
    special = _special_sgprs(subject, used)
    allocated = round_up(declared, _SGPR_GRANULE)
    if named.bit_length() + special <= declared:
        return
    spare = named.bit_length() + special <= allocated
    usable = max((declared if spare else allocated) - special, 0)
    excess = named >> usable << usable
    addresses = _beyond(subject, excess)
    if not addresses:
        return
    taken = f", and special registers take the last {special}" if special else ""
    yield subject.finding(
        REGISTER_NOT_ALLOCATED,
        f"s{_first_used(subject, addresses[0], excess)} is used, but the descriptor asks for {declared} "
        f"SGPRs{taken}",
        f"raise .amdhsa_next_free_sgpr to {named.bit_length()}, and reserve VCC and FLAT_SCRATCH if used",
        addresses[0],
        count=len(addresses),
        details={
            "file": "SGPRs",
            "named": named.bit_length(),
            "needed": named.bit_length() + special,
            "allocated": declared,
        },
        **warning_if(spare, "it works, since SGPRs are allocated in sixteens"),
    )
