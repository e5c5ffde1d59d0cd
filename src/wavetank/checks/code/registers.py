"""The registers that the code uses, against those that the descriptor provides."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import or_

from wavetank.checks.subject import Subject, warning_if
from wavetank.findings import Finding
from wavetank.isa.instruction import AGPR_BIT, FLAT_SCRATCH, M0, VCC, VGPR_BIT, XNACK_MASK, Instruction, Kind
from wavetank.objects.descriptor import GFX10, GFX90A
from wavetank.rules.descriptor import DESCRIPTOR_SCRATCH_NOT_ENABLED
from wavetank.rules.register import REGISTER_NOT_ALLOCATED

_SGPR_GRANULE = 16
_BLOCK = 32  # registers that a block load or store names
_FILE = ~(-1 << AGPR_BIT - VGPR_BIT)


def check_kernel(subject: Subject) -> Iterator[Finding]:
    if not subject.has_entry:
        return
    kernel, target, used = subject.kernel, subject.target, 0
    for function in subject.graph.functions:
        used |= function.reads | function.writes
    if used >> VGPR_BIT + kernel.vgprs and any(map(_moves_block, subject.instructions)):
        used = reduce(or_, (registers for _, registers in _uses(subject)))
    if not kernel.descriptor["enable_dynamic_vgpr"]:
        vgprs = kernel.vgprs + 8 * kernel.descriptor["shared_vgpr_count"] * (kernel.wave_size == 64)
        for finding in _vectors(subject, used, "v", VGPR_BIT, vgprs):
            # Beyond ACCUM_OFFSET are the AGPRs. Some of AMD's own assembly kernels use idle ones as VGPRs.
            beyond = (used >> VGPR_BIT & _FILE) >> vgprs
            idle = vgprs + beyond.bit_length() <= kernel.total_vgprs and not beyond & used >> AGPR_BIT
            hardware = "it works while those registers are not also used as AGPRs"
            yield replace(finding, **warning_if(idle, hardware))
    yield from _vectors(subject, used, "a", AGPR_BIT, kernel.agprs)
    if not target.has(GFX10):
        yield from _scalars(subject, used)
    if target.has("architected-flat-scratch") and not kernel.descriptor["enable_private_segment"]:
        for address in subject.places(lambda instruction: "scratch" in instruction.opcode.traits):
            cure = "add .amdhsa_enable_private_segment 1, and give .amdhsa_private_segment_fixed_size"
            yield subject.finding(
                DESCRIPTOR_SCRATCH_NOT_ENABLED,
                "this uses scratch, which the descriptor does not enable",
                cure,
                address,
            )
            break


def _moves_block(instruction: Instruction) -> bool:
    return "vmem" in instruction.opcode.traits and any(
        operand.dwords == _BLOCK for operand in instruction.operands.values()
    )


def _uses(subject: Subject) -> Iterator[tuple[int, int]]:
    """Each address and its registers. Of a block of 32, only those that M0 is known to select count."""
    for block in subject.graph.blocks:
        selected = 0
        for address, instruction in block:
            registers, operands = instruction.reads | instruction.writes, instruction.operands
            if _moves_block(instruction):
                first = VGPR_BIT + operands["vdst" if "vdst" in operands else "data"].index
                registers &= ~((~selected & ~(-1 << _BLOCK)) << first)
                if where := operands.get("addr"):
                    registers |= ~(-1 << where.dwords) << VGPR_BIT + where.index
            elif instruction.writes >> M0 & 1:
                source = operands["src0"] if instruction.opcode.operation == "s_mov_b32" else None
                selected = source.value if source and source.kind in (Kind.CONSTANT, Kind.LITERAL) else 0
            yield address, registers


def _beyond(subject: Subject, registers: int) -> list[int]:
    return list(dict.fromkeys(address for address, used in _uses(subject) if used & registers))


def _first_used(subject: Subject, address: int, registers: int) -> int:
    """The highest of `registers` that the instruction at `address` uses."""
    found = (used & registers for at, used in _uses(subject) if at == address)
    return next(filter(None, found)).bit_length() - 1


def _vectors(subject: Subject, used: int, letter: str, first: int, allocated: int) -> Iterator[Finding]:
    excess = used & (_FILE & -1 << allocated) << first
    if not excess:
        return
    kernel, addresses = subject.kernel, _beyond(subject, excess)
    number, needed = _first_used(subject, addresses[0], excess) - first, excess.bit_length() - first
    cure = f"raise .amdhsa_next_free_vgpr to {needed}"
    if subject.target.has(GFX90A):
        agprs = (used >> AGPR_BIT).bit_length()
        offset = -(-max((used >> VGPR_BIT & _FILE).bit_length(), 1) // 4) * 4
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


def _scalars(subject: Subject, used: int) -> Iterator[Finding]:
    """VCC, XNACK_MASK and FLAT_SCRATCH are the allocation's last registers, in that order from the end."""
    declared, named = subject.kernel.sgprs, used & ~(-1 << VCC)
    written = 0
    for function in subject.graph.functions:
        written |= function.writes
    special = (
        6 if written >> FLAT_SCRATCH & 3 else 4 if written >> XNACK_MASK & 3 else 2 * bool(used >> VCC & 3)
    )
    allocated = declared + -declared % _SGPR_GRANULE
    if named.bit_length() + special <= declared:
        return
    spare = named.bit_length() + special <= allocated
    excess = named & -1 << max((declared if spare else allocated) - special, 0)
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
