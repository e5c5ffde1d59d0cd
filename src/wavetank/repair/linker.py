"""Lays an object out afresh, and carries every address and distance in it along.

First each section gets its new address and its insertions, which together say where every old address goes.
Then all that holds an address is corrected: distances in the code, relocations, descriptors, symbols and
debug information. `writer` makes the tables around the result.
"""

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
from wavetank.repair.writer import PAGE, PROTECTED, SHT_FINI_ARRAY, SHT_INIT_ARRAY, SHT_PROGBITS, SymbolRow
from wavetank.rounding import round_up

ENTRY_ALIGNMENT = 256
_SHT_PREINIT_ARRAY = 16
# Tables are made anew.
_KEPT = (SHT_PROGBITS, elf.SHT_NOBITS, SHT_INIT_ARRAY, SHT_FINI_ARRAY, _SHT_PREINIT_ARRAY)
_SHF_MERGE = 0x10
_SHF_STRINGS = 0x20
_PERMISSIONS = elf.SHF_WRITE | elf.SHF_ALLOC | elf.SHF_EXECINSTR
_FLAGS = _PERMISSIONS | _SHF_MERGE | _SHF_STRINGS | elf.SHF_COMPRESSED  # those that are kept
_VISIBILITY_MASK = 0b11
_HIDDEN = (1, 2)  # STV_INTERNAL and STV_HIDDEN
_ADDRESS_SIZE = 8
# The numbers of the sections that may be added.
_DESCRIPTORS = -1
_GOT = -2
_ADDED_SECTIONS = 2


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


def _visibilities(file: elf.Elf) -> dict[str, int]:
    """Each symbol's st_other, by name."""
    found: dict[str, int] = {}
    for table in file.sections:
        if table.type in (elf.SHT_SYMTAB, elf.SHT_DYNSYM):
            rows = [SymbolRow(*row) for row in file.rows("symbol", table, SYMBOL)]
            names = file.strings("symbol", file.section(table.link), (row.name for row in rows))
            found |= {name: row.other for name, row in zip(names, rows, strict=True)}
    return found


def _moved_section(part: Placed) -> Section:
    section, address, splice = part
    return section._replace(
        address=address,
        size=section.size + splice.growth,
        flags=(section.flags & _FLAGS) | elf.SHF_ALLOC,
        link=0,
        info=0,
        alignment=min(section.alignment, PAGE, address & -address),  # no more than its address has
    )


class _Linker:
    def __init__(self, code: CodeObject, request: Request) -> None:
        self.code = code
        self.request = request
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
        self.visibility = _visibilities(code.elf) | {f"{name}.kd": PROTECTED for name in request.export}
        self.data: dict[int, bytearray] = {}  # by section number
        self.descriptors: dict[str, int] = {}  # the new addresses of those that get a section of their own
        self.slots: dict[Symbol | None, int] = {}  # the addresses in the new global offset table

    @cached_property
    def references(self) -> References:
        return References(self.code)

    def run(self) -> bytes:
        code = self.code
        notes = self.request.notes
        if notes is None:
            notes = [writer.Note(note.owner, note.type, bytes(note.data)) for note in code.elf.notes]
        symbols = self._symbols()
        contents = writer.Contents(code.elf.header, notes, symbols, self.visibility)
        self._place(writer.front_size(contents, len(self.loaded) + _ADDED_SECTIONS, len(code.relocations)))
        for section, _, splice in self.moves.parts:
            self.data[section.number] = splice.apply(code.elf.contents(section))
        added = self._added_sections()
        self.addresses: Mover = self.moves
        if self.layout.linked and not self.moves.rigid:
            self.addresses = self._patch_references()
        contents.relocations = list(self._relocate())
        self._point_descriptors()
        contents.symbols = list(map(self._moved, symbols))
        moved = map(_moved_section, sorted(self.moves.parts, key=lambda part: part.address))
        contents.sections = [(section, self.data[section.number]) for section in (*moved, *added)]
        contents.sections += self._debug_sections()
        return writer.write(contents)

    def _symbols(self) -> list[Symbol]:
        """Those to keep, at their old addresses. Only one of each name is exported, a global one first."""
        numbers = {section.number for section in (*self.loaded, *self.unloaded)}
        needed = {row.symbol.name for row in self.code.relocations if row.symbol and self._by_name(row)}
        exported: set[str] = set()
        kept = []
        for symbol in sorted(self.code.symbols, key=lambda symbol: symbol.binding == "local"):
            has_a_place = symbol.section_number in numbers or symbol.absolute or not symbol.defined
            if symbol.kind != "section" and has_a_place:
                kept.append(self._exposed(symbol, needed, exported))
        return kept

    def _by_name(self, relocation: Relocation) -> bool:
        """Whether the loader will have to look its symbol up."""
        symbol = relocation.symbol
        kind = image.KINDS.get(relocation.type)
        if symbol is None or kind is None or symbol.absolute:
            return False
        whole = relocation.type == image.R_ABS64 and not self.layout.linked
        return not symbol.defined or not (kind.relative or whole)

    def _exposed(self, symbol: Symbol, needed: set[str], exported: set[str]) -> Symbol:
        if symbol.name.endswith(".kd") and symbol.name.removesuffix(".kd") in self.request.export:
            symbol = symbol._replace(binding="global", kind="object", size=descriptor.SIZE)
        elif symbol.defined and self.visibility.get(symbol.name, 0) & _VISIBILITY_MASK in _HIDDEN:
            symbol = symbol._replace(binding="local")
        dynamic = (symbol.binding != "local" or symbol.name in needed) and symbol.name not in exported
        if dynamic:
            exported.add(symbol.name)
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
        parts = []
        previous = None
        for section in sections:
            # Sections with other permissions need a page of their own.
            permissions = section.flags & _PERMISSIONS
            if not self.layout.linked and previous not in (None, permissions):
                end = round_up(end, PAGE)
            if section.address + shift < end:
                free = end if previous == permissions else round_up(end, PAGE)
                shift = round_up(free - section.address, PAGE)
            parts.append(Placed(section, section.address + shift, splices[section.number]))
            end = section.address + shift + section.size + splices[section.number].growth
            previous = permissions
        return parts

    def _cuts(self) -> list[Cut]:
        """With addresses for offsets."""
        if not (patches := self.request.patches):
            return []
        cuts = [
            Cut(address, Rank.ITSELF, word.data, removed=4) for address, (word, _) in patches.replaced.items()
        ]
        for address, group in patches.before.items():
            cuts.append(Cut(address, Rank.BEFORE, b"".join(word.data for word in patches.words(group))))
        for address, group in patches.after.items():
            end = address + patches.size(address)
            cuts.append(Cut(end, Rank.AFTER, b"".join(word.data for word in patches.words(group))))
        return cuts

    def _spliced(self, section: Section, cuts: list[Cut]) -> Splice:
        """Functions, and data among them, keep their place within 256 bytes."""
        span = range(section.address, section.address + section.file_size)
        mine = [cut for cut in cuts if (cut.offset - 1 if cut.rank is Rank.AFTER else cut.offset) in span]
        entries = {self.code.kernels[name].entry for name in self.request.align_entries}
        if not mine and not any(entry in span for entry in entries):
            return Splice()
        code = Splice(mine)
        growth = 0
        padding = []
        nop = assemble("s_nop 0", self.code.target).data
        starts = {function.address for function in self.code.functions} | self.references.aligned
        for start in sorted(start for start in starts if start in span and not start % 4):
            wanted = 0 if start in entries else start
            if size := (wanted - code.moved(start, Rank.PADDING) - growth) % ENTRY_ALIGNMENT:
                padding.append(Cut(start, Rank.PADDING, nop * (size // 4)))
                growth += size
        return Splice(cut._replace(offset=cut.offset - section.address) for cut in mine + padding)

    def _added_sections(self) -> list[Section]:
        """One for the descriptors that move, and a global offset table, if they are needed."""
        start = round_up(self.end, PAGE)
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
                self.slots.setdefault(row.symbol, address + _ADDRESS_SIZE * len(self.slots))
        self.data[_GOT] = bytearray(_ADDRESS_SIZE * len(self.slots))
        taken = any(section.name == ".rodata" for section in self.loaded)
        name = ".rodata.kd" if taken else ".rodata"
        writable = elf.SHF_ALLOC | elf.SHF_WRITE
        sections = [
            writer.section(
                name,
                SHT_PROGBITS,
                number=_DESCRIPTORS,
                flags=elf.SHF_ALLOC,
                address=start,
                size=len(stored),
                alignment=descriptor.SIZE,
            ),
            writer.section(
                ".got",
                SHT_PROGBITS,
                number=_GOT,
                flags=writable,
                address=address,
                size=len(self.data[_GOT]),
                alignment=_ADDRESS_SIZE,
            ),
        ]
        return [section for section in sections if section.size]

    def _store(self, old_address: int, data: bytes) -> None:
        part = self.moves.part(old_address)
        offset = part.moved(old_address, Rank.ITSELF) - part.address
        stored = self.data[part.section.number]
        if not 0 <= offset <= len(stored) - len(data):
            raise RefusedError(f"the object cannot be rebuilt: no section holds the address {old_address:#x}")
        stored[offset : offset + len(data)] = data

    def _patch_references(self) -> DataMoves:
        """Also gives where the addresses that the loader stores go."""
        changed = []
        for section, _, splice in self.moves.parts:
            changed += [section.address + cut.offset for cut in splice.cuts if cut.rank != Rank.PADDING]
        self.references.require_movable(changed)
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
            kind = image.KINDS[row.type]
            place = self.moves.moved(row.address, Rank.ITSELF)
            addend = self._addend(row)
            symbol = row.symbol and self._moved(row.symbol)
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
                self._apply(row, symbol, place)

    def _apply(self, row: Relocation, symbol: Symbol | None, place: int) -> None:
        """`symbol` and `place` are the row's, once moved."""
        kind = image.KINDS[row.type]
        if kind.through_table:
            value = self.slots[row.symbol]
        elif symbol:
            value = symbol.address
        else:
            value = 0
        value += self._addend(row) + kind.bias
        if kind.relative:
            value -= place
        value = (value >> kind.shift) % (1 << (8 * kind.size))
        self._store(row.address, value.to_bytes(kind.size, "little"))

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
        """The relocation that has the loader store a symbol's address."""
        if symbol is None or symbol.absolute:
            raise RefusedError("the code loads a plain number as an address; link it with `ld.lld -shared`")
        if symbol.defined:
            return Relocation(place, image.R_RELATIVE64, None, symbol.address + addend)
        return Relocation(place, image.R_ABS64, symbol, addend)

    def _point_descriptors(self) -> None:
        """Corrects each descriptor's distance to its kernel's entry point."""
        field = descriptor.ENTRY_OFFSET.bit // 8
        for name, kernel in self.code.kernels.items():
            old = kernel.descriptor_address
            own = self.descriptors.get(f"{name}.kd")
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

        file = self.code.elf
        data = {}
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
