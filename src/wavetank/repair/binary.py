"""Repairs one code object, a kind of fault at a time, checking it again after each.

Bytes are overwritten in place where nothing changes size. Otherwise `linker` lays the object out afresh.
"""

from typing import Any

import msgspec

from wavetank import checks
from wavetank.checks.abi.elf_header import VERSION_NOTE
from wavetank.findings import Error
from wavetank.findings.report import Report
from wavetank.objects import CodeObject, elf, metadata
from wavetank.repair import abi, container, linker, planning
from wavetank.repair.changes import MAX_ROUNDS, Change, Options, RefusedError, kernel_report, unsettled
from wavetank.repair.edits import Edits
from wavetank.repair.patches import Patches, Sites
from wavetank.repair.writer import Note
from wavetank.rules.elf import ELF_NO_PROGRAM_HEADERS


def repair(code: CodeObject, options: Options) -> tuple[bytes, list[Change], Report]:
    """The repaired object, what was done to it, and what `check` finds in it."""
    changes: list[Change] = []
    for _ in range(MAX_ROUNDS):
        report = checks.check_object(code)
        if (step := _step(code, report, options)) is None:
            return code.data, changes, report
        data, made = step
        code = CodeObject(data, code.name)
        changes += made
    raise unsettled(report.findings)


def _step(code: CodeObject, report: Report, options: Options) -> tuple[bytes, list[Change]] | None:
    """The first kind of repair that there is a need for. Adds the kernels' findings if it gets that far."""
    try:
        whole = bool(code.target) and not linker.damage(code)
    except Error:
        whole = False
    if whole:
        for choose in (container.header_edits, container.table_edits):
            if step := _edited(code, choose(code, report.findings)):
                return step
    report.add(kernel_report(code))
    if not whole or any(finding.rule == ELF_NO_PROGRAM_HEADERS.id for finding in report.findings):
        if options.cap_counters or options.strict_waits:
            raise RefusedError("no waits can be added to a damaged object; `wavetank check` names the damage")
        return None
    for choose in (container.version_edits, abi.kernel_edits):
        if step := _edited(code, choose(code, report.findings)):
            return step
    if patches := planning.plan(code, report.findings, options, Sites()):
        return _patched(code, patches), patches.changes()
    return None


def _patched(code: CodeObject, patches: Patches) -> bytes:
    if patches.before or patches.after:
        return linker.link(code, linker.Request(patches=patches))
    return _overwritten(code, {address: word.data for address, (word, _) in patches.replaced.items()})


def _overwritten(code: CodeObject, pieces: dict[int, bytes]) -> bytes:
    data = bytearray(code.data)
    for address, piece in pieces.items():
        if (offset := code.file_offset(address)) is None:
            raise RefusedError(f"the file does not hold the bytes at {address:#x}")
        data[offset : offset + len(piece)] = piece
    return bytes(data)


def _edited(code: CodeObject, edits: Edits) -> tuple[bytes, list[Change]] | None:
    if not edits.changes:
        return None
    data = _overwritten(code, {code.kernels[k].descriptor_address: d for k, d in edits.descriptors.items()})
    if edits.header:
        data = elf.HEADER.pack(*code.elf.header._replace(**edits.header)) + data[elf.HEADER.size :]  # type: ignore[arg-type]
    notes = _notes(code, edits) if edits.metadata or edits.drop_version_note else None
    request = linker.Request(
        notes=notes,
        export=edits.export,
        move_descriptors=edits.move_descriptors,
        align_entries=edits.align_entries,
    )
    if notes is not None and [len(note.body) for note in notes] == [
        len(note.data) for note in code.elf.notes
    ]:
        patched = bytearray(data)
        for old, new in zip(code.elf.notes, notes, strict=True):
            patched[old.offset : old.offset + len(new.body)] = new.body
        data = bytes(patched)
        notes = None
    if edits.rebuild or notes is not None or edits.move_descriptors or edits.align_entries:
        data = linker.link(CodeObject(data), request)
    return (data, edits.changes) if data != code.data else None


def _notes(code: CodeObject, edits: Edits) -> list[Note]:
    notes = []
    for note in code.elf.notes:
        kind = note.owner, note.type
        body = bytes(note.data)
        if kind == metadata.NOTE:
            body = _edited_metadata(body, edits)
        if not (edits.drop_version_note and kind == VERSION_NOTE):
            notes.append(Note(note.owner, note.type, body))
    return notes


def _edited_metadata(body: bytes, edits: Edits) -> bytes:
    """A note that no edit is for keeps its very bytes."""
    if not (document := _document(body)):
        return body
    old = msgspec.msgpack.encode(document)
    document |= edits.metadata.get(None, {})
    for entry in document.get("amdhsa.kernels", ()):
        if isinstance(entry, dict):
            kernel = str(entry.get(".symbol") or entry.get(".name")).removesuffix(".kd")
            entry |= edits.metadata.get(kernel, {})
    new = msgspec.msgpack.encode(document)
    return body if new == old else new


def _document(body: bytes) -> dict[str, Any] | None:
    for padding in range(4):  # some writers count it in the note's size
        try:
            document = msgspec.msgpack.decode(body[: len(body) - padding], type=dict[str, Any])
        except metadata.MALFORMED:
            continue
        return document if isinstance(document.get("amdhsa.kernels", []), list) else None
    return None
