"""Segments, symbols and relocations, as the ROCm loader reads them."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from wavetank.analysis import CODE, constants
from wavetank.checks.subject import ObjectSubject, Subject, per_object
from wavetank.findings import Finding
from wavetank.objects import CodeObject, demangle, elf, image
from wavetank.rules.elf import (
    ELF_DAMAGED,
    ELF_KERNEL_NOT_EXPORTED,
    ELF_NO_DYNAMIC_SYMBOLS,
    ELF_NO_KERNELS,
    ELF_NO_PROGRAM_HEADERS,
    ELF_NOT_LINKED,
    ELF_RELOCATION_UNSUPPORTED,
    ELF_SYMBOL_DUPLICATE,
    ELF_SYMBOL_UNDEFINED,
    ELF_SYMBOLS_STRIPPED,
    ELF_TABLE_DAMAGED,
    ELF_TYPE_NOT_SHARED,
)

_LOADER_RELOCATIONS = frozenset(
    {image.R_ABS32, image.R_ABS32_LO, image.R_ABS32_HI, image.R_ABS64, image.R_RELATIVE64}
)
_LINK = "link it with `ld.lld -shared`"
REBUILD = "rebuild the file, or fetch it again"
_DEFINE = "link the code that defines it; `ld.lld --no-undefined` finds these at build time"


def check_object(subject: ObjectSubject) -> Iterator[Finding]:
    code = subject.code
    yield from _segments(code)
    yield from _tables(code)
    yield from _symbols(code)
    if code.elf.header.type != elf.ET_REL:
        yield from _relocations(code)
    _ = code.elf.notes, code.relocations, code.segments  # damage shows as each table is read
    for part, message, _ in code.elf.defects:
        # The rules on the header have their own words for its defects.
        if part in ("section", "segment", "entry size"):
            yield ELF_DAMAGED.finding(message, REBUILD)
        elif part in ("note", "symbol", "relocation"):
            yield ELF_TABLE_DAMAGED.finding(message, REBUILD)


@per_object
def _undefined_slots(code: CodeObject) -> dict[int, str]:
    """By address, the symbols that the loader must find elsewhere."""
    rows = code.relocations if code.elf.header.type != elf.ET_REL else []
    symbols = {row.address: row.symbol for row in rows if row.symbol and not row.symbol.defined}
    return {address: symbol.name for address, symbol in symbols.items() if symbol.binding != "weak"}


def check_kernel(subject: Subject) -> Iterator[Finding]:
    """Finds the loads from the global offset table that would fetch an undefined symbol's address."""
    if not (slots := _undefined_slots(subject.code)) or not subject.has_entry:
        return
    for function in subject.graph.functions:
        for block, state in constants(function, subject.graph.program.constants()).items():
            state = state.copy()
            for address, instruction in block:
                base = instruction.operands.get("saddr") if "smem" in instruction.opcode.traits else None
                pointer = state.pointer(base) if base else None
                name = None
                if pointer and pointer.base == CODE:
                    name = slots.get(pointer.offset + instruction.fields["offset"])
                if name:
                    message = f"the kernel uses {demangle(name)}, which is not defined"
                    details = {"symbol": name}
                    yield subject.finding(
                        ELF_SYMBOL_UNDEFINED, message, _DEFINE, address, severity="error", details=details
                    )
                state.step(address, instruction)


def _segments(code: CodeObject) -> Iterator[Finding]:
    header = code.elf.header
    loads = [segment for segment in code.elf.program_headers if segment.type == elf.PT_LOAD]
    if header.type == elf.ET_REL and not loads:
        yield ELF_NOT_LINKED.finding("this is a relocatable object (ET_REL), with nothing to load", _LINK)
        return
    if not loads:
        lack = "no PT_LOAD segment" if header.segment_count else "no program headers"
        yield ELF_NO_PROGRAM_HEADERS.finding(
            f"the file has {lack}", f"add PT_LOAD segments for the code and the descriptors, or {_LINK}"
        )
    elif any(later.address < earlier.address for earlier, later in pairwise(loads)):
        yield ELF_DAMAGED.finding("the PT_LOAD segments are not in order of address", "sort them by p_vaddr")
    if header.type != elf.ET_DYN:
        name = {elf.ET_REL: "ET_REL", elf.ET_EXEC: "ET_EXEC"}.get(header.type, header.type)
        yield ELF_TYPE_NOT_SHARED.finding(
            f"e_type is {name}", "set it to ET_DYN (3), as `ld.lld -shared` does"
        )


def _tables(code: CodeObject) -> Iterator[Finding]:
    header = code.elf.header
    kinds = {section.type for section in code.elf.sections}
    if not header.section_count and not kinds:
        yield ELF_DAMAGED.finding(
            "the file has no section headers", "keep them: the loader finds symbols by them"
        )
    if not kinds:
        return
    if elf.SHT_DYNSYM not in kinds and header.type != elf.ET_REL:
        cure = f"add .dynsym with each kernel's .kd symbol, or {_LINK}"
        if elf.SHT_SYMTAB in kinds:
            yield ELF_NO_DYNAMIC_SYMBOLS.finding("the file has no dynamic symbols (.dynsym)", cure)
        else:
            message = "the file has no symbol table at all, so no kernel can be found in it"
            yield ELF_NO_DYNAMIC_SYMBOLS.finding(message, cure, hardware=ELF_NO_KERNELS.hardware)
    elif elf.SHT_SYMTAB not in kinds and code.kernels:
        yield ELF_SYMBOLS_STRIPPED.finding(
            "the file has no .symtab", "remove only debug information: strip --strip-debug"
        )
    if not code.kernels and not code.metadata.notes:
        yield ELF_NO_KERNELS.finding(
            "no symbol ends in .kd, so the file has no kernels",
            "give each kernel a descriptor, as an .amdhsa_kernel block does",
        )


def _symbols(code: CodeObject) -> Iterator[Finding]:
    described = code.metadata.names
    exported = [s for s in code.symbols if s.kind in ("object", "kernel") and s.binding != "local"]
    found = {symbol.name for symbol in exported}
    for symbol in code.symbols:
        if symbol.name.endswith(".kd") and symbol.defined and symbol.name not in found:
            name = symbol.name.removesuffix(".kd")
            if symbol.binding == "local":
                fault = "is local"
                cure = f"declare {name} with .globl, and not with .hidden"
            else:
                fault = "is not of type STT_OBJECT"
                cure = f"add: .type {symbol.name},@object"
            severity = "error" if symbol.name in described or not described else "warning"
            yield ELF_KERNEL_NOT_EXPORTED.finding(
                f"the symbol {symbol.name} {fault}", cure, kernel=name, severity=severity
            )
    # The two tables may disagree on a symbol's address, which is no duplicate.
    counts = Counter((symbol.name, symbol.dynamic) for symbol in exported if symbol.defined)
    for name in dict.fromkeys(name for (name, _), count in counts.items() if count > 1):
        yield ELF_SYMBOL_DUPLICATE.finding(
            f"several exported symbols are called {name}", "give each its own name"
        )


def _relocations(code: CodeObject) -> Iterator[Finding]:
    end = code.segments[-1].end if code.segments else 0
    faults: dict[int, list[str]] = {}
    undefined: dict[str, None] = {}
    for relocation in code.relocations:
        fault = image.fault(relocation, end)
        if not fault and relocation.type not in _LOADER_RELOCATIONS:
            fault = (
                f"the relocation at {relocation.address:#x} has type {relocation.type}, which is for linkers"
            )
        if fault:
            faults.setdefault(relocation.type, []).append(fault)
        elif relocation.symbol and not relocation.symbol.defined:
            undefined[relocation.symbol.name] = None
    for first, *others in faults.values():
        yield ELF_RELOCATION_UNSUPPORTED.finding(
            first, f"resolve it yourself, or {_LINK}", count=1 + len(others)
        )
    for name in undefined:
        yield ELF_SYMBOL_UNDEFINED.finding(
            f"{name} is used but not defined",
            _DEFINE,
            details={"symbol": name},
        )
