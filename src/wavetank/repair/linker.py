"""Lays an object out afresh, and carries every address and distance in it along."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from wavetank.objects import CodeObject, descriptor, elf, image, limits
from wavetank.objects.elf import Section
from wavetank.objects.layout import Layout
from wavetank.objects.symbols import SYMBOL, Relocation, Symbol, Tables
from wavetank.repair import writer
from wavetank.repair.changes import RefusedError
from wavetank.repair.data import DataMoves
from wavetank.repair.encoding import assemble
from wavetank.repair.patches import Patches
from wavetank.repair.references import References
from wavetank.repair.splice import Cut, Mover, Moves, Placed, Rank, Splice
from wavetank.repair.writer import PAGE, PROTECTED, SHT_PROGBITS
from wavetank.rounding import round_up

ENTRY_ALIGNMENT = 256
_KEPT = (SHT_PROGBITS, elf.SHT_NOBITS, 14, 15, 16)  # and the arrays of constructors; tables are made anew
_FLAGS = 0x37 | elf.SHF_COMPRESSED  # write, alloc, execute, merge and strings
_HIDDEN = (1, 2)
_ABS64 = 3
_DESCRIPTORS, _GOT = -1, -2  # the numbers of the sections that are added


@dataclass(frozen=True, slots=True)
class Request:
    notes: Sequence[writer.Note] | None = None  # None: as they are
    export: Collection[str] = ()  # kernels whose descriptor symbol the loader must see
    move_descriptors: Collection[str] = ()  # to read-only data
    align_entries: Collection[str] = ()
    patches: Patches | None = None


def damage(code: CodeObject) -> str | None:
    """Why the object's contents cannot be trusted enough to write them again."""
    if not code.elf.sections:
        return "the file has no section headers"
    lost = ("section", "symbol", "relocation", "note", "descriptor")
    addresses = Layout(code.elf).addresses
    for symbol in code.symbols:
        if symbol.name.endswith(".kd") and (start := addresses.get(symbol.section_number)) is not None:
            section = code.elf.section(symbol.section_number)
            if section and not 0 <= symbol.address - start < section.size:
                return f"the symbol {symbol.name} lies outside its section"
    return next((defect.message for defect in code.defects if defect.part in lost), None)


def link(code: CodeObject, request: Request) -> bytes:
    if reason := damage(code):
        raise RefusedError(f"the object cannot be rebuilt: {reason}")
    return _Linker(code, request).run()


class _Linker:
    def __init__(self, code: CodeObject, request: Request) -> None:
        self.code, self.request = code, request
        self.layout = layout = Layout(code.elf)
        kept = [s for s in code.elf.sections if s.type in _KEPT and s.name != ".relro_padding"]
        self.unloaded = [s._replace(address=0) for s in kept if s.number not in layout.addresses]
        loaded = [
            s._replace(address=layout.addresses[s.number]) for s in kept if s.number in layout.addresses
        ]
        self.loaded = sorted(loaded, key=lambda section: (section.address, section.size))
        if not loaded:
            raise RefusedError("the object has no code or data to load")
        sections = [*self.loaded, *self.unloaded]
        if sum(section.file_size for section in sections) > 2 * len(code.data):
            raise RefusedError("the object cannot be rebuilt: its sections overlap in the file")
        if sum(section.size for section in self.loaded) > limits.IMAGE:
            raise RefusedError(f"the object takes more than {limits.IMAGE:,} bytes once loaded")
        self.visibility = {
            name: row[2]
            for table in code.elf.sections
            if table.type in (elf.SHT_SYMTAB, elf.SHT_DYNSYM)
            for rows in [code.elf.rows("symbol", table, SYMBOL)]
            for name, row in zip(
                code.elf.strings("symbol", code.elf.section(table.link), (r[0] for r in rows)),
                rows,
                strict=True,
            )
        } | {f"{name}.kd": PROTECTED for name in request.export}
        self.data: dict[int, bytearray] = {}  # by section number
        self.descriptors: dict[str, int] = {}  # the new addresses of those that get a section of their own
        self.slots: dict[Symbol | None, int] = {}

    @cached_property
    def references(self) -> References:
        return References(self.code)

    def run(self) -> bytes:
        code, notes = self.code, self.request.notes
        notes = (
            [(note.owner, note.type, bytes(note.data)) for note in code.elf.notes] if notes is None else notes
        )
        numbers = {section.number for section in (*self.loaded, *self.unloaded)}
        needed = {r.symbol.name for r in code.relocations if r.symbol and self._by_name(r)}
        exported: set[str] = set()
        symbols = [
            self._exposed(symbol, needed, exported)
            for symbol in sorted(code.symbols, key=lambda symbol: symbol.binding == "local")
            if symbol.kind != "section"
            if symbol.section_number in numbers or symbol.absolute or not symbol.defined
        ]
        contents = writer.Contents(code.elf.header, notes, symbols, self.visibility)
        self._place(writer.front_size(contents, len(self.loaded) + 2, len(code.relocations)))
        for section, _, splice in self.moves.parts:
            self.data[section.number] = splice.apply(code.elf.contents(section))
        added = self._added_sections()
        self.addresses: Mover = self.moves
        if self.layout.linked and not self.moves.rigid:
            self.addresses = self._patch_references()
        contents.relocations = list(self._relocate())
        self._point_descriptors()
        contents.symbols = list(map(self._moved, symbols))
        for section, address, splice in sorted(self.moves.parts, key=lambda part: part.address):
            flags, size = section.flags & _FLAGS | elf.SHF_ALLOC, section.size + splice.growth
            alignment = min(section.alignment, PAGE, address & -address)
            moved = section._replace(
                address=address, size=size, flags=flags, link=0, info=0, alignment=alignment
            )
            contents.sections.append((moved, self.data[section.number]))
        contents.sections += [(section, self.data[section.number]) for section in added]
        contents.sections += self._debug_sections()
        return writer.write(contents)

    def _by_name(self, relocation: Relocation) -> bool:
        """Whether the loader will have to look its symbol up."""
        symbol, kind = relocation.symbol, image.KINDS.get(relocation.type)
        if symbol is None or kind is None or symbol.absolute:
            return False
        whole = relocation.type == _ABS64 and not self.layout.linked
        return not symbol.defined or not (kind.relative or whole)

    def _exposed(self, symbol: Symbol, needed: set[str], exported: set[str]) -> Symbol:
        if symbol.name.endswith(".kd") and symbol.name.removesuffix(".kd") in self.request.export:
            symbol = symbol._replace(binding="global", kind="object", size=descriptor.SIZE)
        elif symbol.defined and self.visibility.get(symbol.name, 0) & 3 in _HIDDEN:
            symbol = symbol._replace(binding="local")
        dynamic = (symbol.binding != "local" or symbol.name in needed) and symbol.name not in exported
        exported.update([symbol.name] * dynamic)
        return symbol._replace(dynamic=dynamic)

    def _place(self, start: int) -> None:
        """Sections move together, by whole pages. Code that outgrows its room goes after all the data."""
        cuts = self._cuts()
        splices = {section.number: self._spliced(section, cuts) for section in self.loaded}
        parts = self._in_order(self.loaded, splices, start)
        data = [part for part in parts if not part.section.flags & elf.SHF_EXECINSTR]
        if self.layout.linked and len({part.address - part.section.address for part in data}) > 1:
            data_first = sorted(self.loaded, key=lambda section: section.flags & elf.SHF_EXECINSTR)
            parts = self._in_order(data_first, splices, start)
        self.end = parts[-1].address + parts[-1].section.size + parts[-1].splice.growth
        if self.end > limits.IMAGE:
            raise RefusedError(f"the object takes more than {limits.IMAGE:,} bytes once loaded")
        self.moves = Moves(parts)
        self.parts = {part.section.number: part for part in parts}

    def _in_order(self, sections: list[Section], splices: dict[int, Splice], end: int) -> list[Placed]:
        """Each keeps its distance from the one before, unless they would then overlap."""
        shift = round_up(end - sections[0].address, PAGE)
        parts, flags = [], None
        for section in sections:
            if not self.layout.linked and flags not in (None, section.flags & 7):
                end = round_up(end, PAGE)
            if section.address + shift < end:
                same = flags == section.flags & 7
                shift = round_up((end if same else round_up(end, PAGE)) - section.address, PAGE)
            parts.append(Placed(section, section.address + shift, splices[section.number]))
            end = section.address + shift + section.size + splices[section.number].growth
            flags = section.flags & 7
        return parts

    def _cuts(self) -> list[Cut]:
        """With addresses for offsets."""
        if not (patches := self.request.patches):
            return []
        cuts = [Cut(address, Rank.ITSELF, word.data, 4) for address, (word, _) in patches.replaced.items()]
        for address, group in patches.before.items():
            cuts.append(Cut(address, Rank.BEFORE, b"".join(word.data for word in patches.words(group))))
        for address, group in patches.after.items():
            end = address + patches.size(address)
            cuts.append(Cut(end, Rank.AFTER, b"".join(word.data for word in patches.words(group))))
        return cuts

    def _spliced(self, section: Section, cuts: list[Cut]) -> Splice:
        """Functions, and data among them, keep their place within 256 bytes."""
        span = range(section.address, section.address + section.file_size)
        mine = [cut for cut in cuts if cut.offset - (cut.rank is Rank.AFTER) in span]
        entries = {self.code.kernels[name].entry for name in self.request.align_entries}
        if not mine and not any(entry in span for entry in entries):
            return Splice()
        code, growth, padding = Splice(mine), 0, []
        nop = assemble("s_nop 0", self.code.target).data
        starts = {function.address for function in self.code.functions} | self.references.aligned
        for start in sorted(start for start in starts if start in span and not start % 4):
            wanted = 0 if start in entries else start
            if size := (wanted - code.moved(start, Rank.PADDING) - growth) % ENTRY_ALIGNMENT:
                padding.append(Cut(start, Rank.PADDING, nop * (size // 4)))
                growth += size
        return Splice(cut._replace(offset=cut.offset - section.address) for cut in mine + padding)

    def _added_sections(self) -> list[Section]:
        address = start = round_up(self.end, PAGE)
        stored = self.data[_DESCRIPTORS] = bytearray()
        for name in self.request.move_descriptors:
            kernel = self.code.kernels[name]
            self.descriptors[f"{name}.kd"] = start + len(stored)
            stored += bytes(kernel.descriptor)
            if self.moves.part(kernel.descriptor_address).section.flags & elf.SHF_EXECINSTR:
                nops = assemble("s_nop 0", self.code.target).data * (descriptor.SIZE // 4)
                self._store(kernel.descriptor_address, nops)
        address = round_up(start + len(stored), PAGE)
        for row in self.code.relocations:
            if row.type in image.KINDS and image.KINDS[row.type].through_table:
                self.slots.setdefault(row.symbol, address + 8 * len(self.slots))
        self.data[_GOT] = bytearray(8 * len(self.slots))
        taken = any(section.name == ".rodata" for section in self.loaded)
        name, writable = ".rodata.kd" if taken else ".rodata", elf.SHF_ALLOC | elf.SHF_WRITE
        sections = [
            Section(_DESCRIPTORS, name, SHT_PROGBITS, elf.SHF_ALLOC, start, 0, len(stored), alignment=64),
            Section(_GOT, ".got", SHT_PROGBITS, writable, address, 0, len(self.data[_GOT]), alignment=8),
        ]
        return [section for section in sections if section.size]

    def _store(self, old_address: int, data: bytes) -> None:
        part = self.moves.part(old_address)
        offset, stored = part.moved(old_address, Rank.ITSELF) - part.address, self.data[part.section.number]
        if not 0 <= offset <= len(stored) - len(data):
            raise RefusedError(f"the object cannot be rebuilt: no section holds the address {old_address:#x}")
        stored[offset : offset + len(data)] = data

    def _patch_references(self) -> DataMoves:
        """Also gives where the addresses that the loader stores go."""
        parts = self.moves.parts
        self.references.require_movable(
            [
                p.section.address + cut.offset
                for p in parts
                for cut in p.splice.cuts
                if cut.rank != Rank.PADDING
            ]
        )
        relative = (row for row in self.code.relocations if row.type == image.R_RELATIVE64)
        moves = DataMoves(self.references, self.moves, {row.address: self._addend(row) for row in relative})
        for reference in self.references.found.values():
            if reference.growth(moves):
                for address, data in reference.rewritten(self.code, moves):
                    self._store(address, data)
        return moves

    def _moved(self, symbol: Symbol) -> Symbol:
        if symbol.name in self.descriptors:
            return symbol._replace(address=self.descriptors[symbol.name], section_number=_DESCRIPTORS)
        if (part := self.parts.get(symbol.section_number)) is None:
            return symbol
        address = part.moved(symbol.address)
        size = symbol.size and part.moved(symbol.address + symbol.size, Rank.PADDING) - address
        return symbol._replace(address=address, size=size % (1 << 64))

    def _relocate(self) -> Iterator[Relocation]:
        """Applies what a linker would, and yields what is for the loader."""
        for symbol, slot in self.slots.items():
            yield self._pointer(slot, symbol and self._moved(symbol), 0)
        for row in self.code.relocations:
            if row.type == image.R_NONE:
                continue
            kind, place = image.KINDS[row.type], self.moves.moved(row.address, Rank.ITSELF)
            addend, symbol = self._addend(row), row.symbol and self._moved(row.symbol)
            if row.type == image.R_RELATIVE64:
                yield Relocation(place, row.type, None, self.addresses.moved(addend))
            elif symbol and row.symbol and not kind.relative and not symbol.absolute:
                if self._spans_added_code(row.symbol):
                    addend = (
                        self.parts[symbol.section_number].moved(row.symbol.address + addend) - symbol.address
                    )
                if not self._by_name(row):
                    yield self._pointer(place, symbol, addend)
                elif symbol.kind == "section":
                    raise RefusedError(f"the relocation at {row.address:#x} needs a symbol that has no name")
                else:
                    yield Relocation(place, row.type, symbol, addend)
            elif symbol and not symbol.defined and not kind.through_table:
                raise RefusedError(f"{symbol.name} is not defined; link the code that defines it")
            else:
                target = self.slots[row.symbol] if kind.through_table else symbol.address if symbol else 0
                value = target + addend - place * kind.relative + kind.bias >> kind.shift
                self._store(row.address, (value % (1 << 8 * kind.size)).to_bytes(kind.size, "little"))

    def _addend(self, row: Relocation) -> int:
        if row.addend is not None:
            return row.addend
        return int.from_bytes(self.code.read(row.address, image.KINDS[row.type].size), "little", signed=True)

    def _spans_added_code(self, symbol: Symbol) -> bool:
        """Whether an offset from it may. One from data stays as it is, wherever it leads."""
        part = self.parts.get(symbol.section_number)
        grows = self.layout.linked and part is not None and bool(part.splice.cuts)
        return grows and not self.references.is_data(symbol.address)

    def _pointer(self, place: int, symbol: Symbol | None, addend: int) -> Relocation:
        if symbol is None or symbol.absolute:
            raise RefusedError("the code loads a plain number as an address; link it with `ld.lld -shared`")
        if symbol.defined:
            return Relocation(place, image.R_RELATIVE64, None, symbol.address + addend)
        return Relocation(place, _ABS64, symbol, addend)

    def _point_descriptors(self) -> None:
        field = descriptor.ENTRY_OFFSET.bit // 8
        for name, kernel in self.code.kernels.items():
            old, own = kernel.descriptor_address, self.descriptors.get(f"{name}.kd")
            if not self.moves.holds(kernel.entry):
                continue
            distance = self.moves.moved(kernel.entry) - (own or self.moves.moved(old))
            data = distance.to_bytes(8, "little", signed=True)
            if own:
                offset = own - round_up(self.end, PAGE) + field
                self.data[_DESCRIPTORS][offset : offset + 8] = data
            else:
                self._store(old + field, data)

    def _debug_sections(self) -> list[tuple[Section, bytearray]]:
        from wavetank.objects.debug import expanded
        from wavetank.repair import dwarf

        file, data = self.code.elf, {}
        for section in self.unloaded:
            data[section.number] = expanded(file, section)
        if not self.layout.linked:
            tables = Tables(file, self.layout)
            for section in self.unloaded:
                rows = [
                    r._replace(symbol=r.symbol and self._moved(r.symbol))
                    for r in tables.relocations_of(section)
                ]
                image.relocate(data[section.number], rows, 0, {}, {})
        elif any(part.address != part.section.address or part.splice.cuts for part in self.moves.parts):
            named = {s.name: data[s.number] for s in self.unloaded if s.name.startswith(".debug_")}
            frames = [part for part in self.moves.parts if part.section.name == ".eh_frame"]
            if named or frames:
                dwarf.move(self.code, named, [(p, self.data[p.section.number]) for p in frames], self.moves)
        flags = _FLAGS & ~elf.SHF_COMPRESSED
        return [(s._replace(flags=s.flags & flags, link=0, info=0), data[s.number]) for s in self.unloaded]
