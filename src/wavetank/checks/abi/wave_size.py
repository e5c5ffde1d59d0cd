"""The descriptor's wave size, against the metadata and what the code does with lane masks."""

from collections.abc import Iterator
from dataclasses import replace

from wavetank.analysis import Memo
from wavetank.checks.subject import Subject
from wavetank.findings import Finding
from wavetank.isa.instruction import EXEC, VCC, Instruction, Kind
from wavetank.rules.descriptor import DESCRIPTOR_WAVE_SIZE_MISMATCH

_LOW_ONLY, _WHOLE, _SAVES_WHOLE = 1, 2, 4


def _evidence(instruction: Instruction) -> int:
    if instruction.partner:
        return _LOW_ONLY
    if "salu" not in instruction.opcode.traits:
        return 0
    operands = instruction.operands
    found = 0
    if any(o.kind is Kind.SCALAR and o.registers & (2 << EXEC | 2 << VCC) for o in operands.values()):
        found = _WHOLE
    if instruction.writes >> EXEC & 3 and (result := operands.get("sdst")):
        saves = result.kind is not Kind.SCALAR or result.index & ~1 != EXEC
        if result.dwords == 2:
            return _WHOLE | _SAVES_WHOLE * saves
        if saves or (result.index == EXEC and instruction.reads & ~(3 << EXEC)):
            found |= _LOW_ONLY
    return found


_evidences = Memo(_evidence)


def check_kernel(subject: Subject) -> Iterator[Finding]:
    kernel, sizes = subject.kernel, subject.target.wave_sizes
    size, stated = kernel.wave_size, kernel.metadata.wavefront_size if kernel.metadata else None
    details = {"key": ".amdhsa_wavefront_size32"}
    if len(sizes) == 1:
        if sizes == (32,) and not kernel.descriptor["wavefront_size32"]:
            message = f"the wave32 bit is clear, and {subject.target.name} has no wave64"
            yield subject.finding(
                DESCRIPTOR_WAVE_SIZE_MISMATCH,
                message,
                _cure(32),
                hardware=None,
                details=details | {"wanted": 32},
            )
        elif stated not in (None, size):
            yield _metadata_only(subject, stated)
        return
    if size == 32 and stated in (None, 32):
        return
    kinds = set(map(_evidences.__getitem__, subject.instructions))
    whole = any(kind & _WHOLE for kind in kinds)
    if size == 64:
        sign = _LOW_ONLY if not whole or any(each.partner for each in subject.instructions) else 0
    else:
        sign = 0 if any(kind & _LOW_ONLY for kind in kinds) else _SAVES_WHOLE
    wanted = 96 - size
    address = next(subject.places(lambda instruction: _evidences[instruction] & sign), None)
    if address is not None or (stated == wanted == 32 and not whole):
        source = "the code is written for" if address is not None else "the metadata says"
        yield subject.finding(
            DESCRIPTOR_WAVE_SIZE_MISMATCH,
            f"{source} wave{wanted}, but the descriptor's wave32 bit is {'set' if size == 32 else 'clear'}",
            _cure(wanted),
            address,
            label=f"only wave{wanted} code does this",
            details=details | {"wanted": wanted},
            hardware=DESCRIPTOR_WAVE_SIZE_MISMATCH.hardware
            if size == 64
            else "wrong results: waves have half the lanes expected",
        )
    elif stated not in (None, size):
        yield _metadata_only(subject, stated)


def as_meant(subject: Subject, findings: list[Finding]) -> tuple[Finding, Subject] | None:
    """The mismatch, and the kernel with its bit put right. Read at the wrong size, code is full of echoes."""
    for finding in findings:
        if finding.rule == DESCRIPTOR_WAVE_SIZE_MISMATCH.id and "wanted" in finding.details:
            fields = subject.kernel.descriptor.replace(wavefront_size32=int(finding.details["wanted"] == 32))
            return finding, Subject(
                subject.code, replace(subject.kernel, descriptor=fields), subject.settings
            )
    return None


def _cure(size: int) -> str:
    verb = "set" if size == 32 else "clear"
    directive = f".amdhsa_wavefront_size32 {int(size == 32)}"
    return f"{verb} bit 10 of the code properties (at byte 56), as {directive} does"


def _metadata_only(subject: Subject, stated: int | None) -> Finding:
    size = subject.kernel.wave_size
    return subject.finding(
        DESCRIPTOR_WAVE_SIZE_MISMATCH,
        f"the metadata says wave{stated}, but the kernel runs as wave{size}",
        f"write .wavefront_size: {size}, unless the code is meant for wave{stated}",
        severity="warning",
        hardware=None,
        details={"key": ".wavefront_size"},
    )
