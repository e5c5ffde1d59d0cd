"""Turns machine code into `Instruction`s.

The top bits of the first dword give the layout, the layout gives the opcode, and that gives a few rows of the
family's table, among which fixed bits choose. Rows are parsed when they are first met, and instructions are
remembered by their bytes, so a short run reads little of a table and a long one seldom decodes.

Operations
    `Opcode.operation` is one name for every spelling and encoding. Where it covers two behaviours, a trait
    tells them apart: `zeroes_high` (a 16-bit result clears the rest of its register; without it the rest is
    kept) and `num` (gfx12's IEEE minimumNumber and maximumNumber forms of min, max and med3).

Roles
    ALU: vdst, sdst, src0 to src2; index (the sparse matrix's indices, beside the accumulator in src2);
    scale_src0 and scale_src1. SOPK's register is src0 where it is read. v_div_fmas reads VCC implicitly.
    Memory: vdst, sdst, data, data1, addr, saddr, rsrc, soffset; lds_addr (gfx1250's async copies); group0 to
    group3 (tensor descriptors); sampler and addr1 to addr12 (images).

Registers
    `reads` and `writes` are the registers as encoded. M0-relative moves (`relative`), GPR indexing and
    gfx1250's VGPR banks move them at run time. Before architected flat scratch, every flat instruction
    reads FLAT_SCRATCH, though only an address in scratch depends on it. A vector tuple decodes as it
    stands even if it is misaligned or runs past v255, so that a check can name it.

Traits
    Unit      salu valu smem vmem ds export; with vmem one of flat global scratch buffer image tensor
    Memory    load store atomic lds_dma cache prefetch format gws; for images sampler bvh gather4 msaa
    Counters  vmcnt vscnt lgkmcnt expcnt; from gfx12 loadcnt storecnt samplecnt bvhcnt dscnt kmcnt expcnt;
              on gfx1250 also asynccnt tensorcnt xcnt
    ALU       trans dot packed mix compare cross_lane relative accvgpr zeroes_high num sets_mode wide_dpp
              accumulates (src2 is the destination, and has no field of its own)
    Matrix    matrix with one of mfma smfmac wmma swmmac; xdl dgemm f8f6f4 scale_prefix
    Control   branch call conditional end trap illegal barrier wait nop message; a branch or call is direct
              (an offset in imm) or indirect (through a source, added to the address if pc_relative)
    Other     graphics
"""

from collections.abc import Iterator
from functools import cache, cached_property, partial
from typing import NamedTuple

from wavetank.findings import InputError
from wavetank.isa.forms import Form
from wavetank.isa.instruction import Instruction, Opcode
from wavetank.isa.layouts import Field, Layout, layouts
from wavetank.isa.slots import Slot
from wavetank.isa.tables import table_lines, table_rows
from wavetank.isa.targets import TARGETS, Target

MAX_SIZE = 20  # bytes in the longest instruction
_MAX_KNOWN = 1 << 17

_TOP_BITS = 9  # of the first dword; enough to tell the encodings apart
_TOP_SHIFT = 32 - _TOP_BITS
_TOP_MASK = (1 << _TOP_BITS) - 1


class _Half(NamedTuple):
    """A whole instruction, or one of a dual-issue pair."""

    layout: Layout
    op_mask: int
    rows: dict[int, list[Form]]  # by the bits under `op_mask`, filled in as they are met


class _Candidate(NamedTuple):
    """A way to read an instruction. It applies if the bits under `escape_mask` are one of `escapes`."""

    escape_mask: int
    escapes: set[int]
    halves: list[_Half]


class Decoder:
    def __init__(self, target: Target, wave_size: int) -> None:
        if wave_size not in target.wave_sizes:
            raise InputError(f"{target.name} has no wave{wave_size} mode")
        self.target = target
        self.wave_size = wave_size
        self._layouts = layouts(target.family)
        self.known: dict[bytes, Instruction] = {}  # by their bytes, of which none starts with another's
        self._candidates: list[list[_Candidate] | None] = [None] * (1 << _TOP_BITS)
        self._forms = cache(self._parse_forms)
        self._slot = cache(partial(Slot, target=target, wave_size=wave_size))

    def decode(self, code: bytes | memoryview, offset: int = 0) -> Instruction | None:
        """The instruction at `offset`, or None if the bytes there are not a whole one for this target."""
        head = bytes(code[offset : offset + MAX_SIZE])
        known = self.known
        return known.get(head[:4]) or known.get(head[:8]) or self.decode_rare(head)

    def decode_rare(self, head: bytes) -> Instruction | None:
        """From up to `MAX_SIZE` bytes, of which neither the first four nor the first eight are `known`."""
        known = self.known
        if found := known.get(head[:12]):
            return found
        word = int.from_bytes(head, "little")
        # The second of a pair comes first, to be the partner of the other.
        for form in reversed(self.match(word)):
            if (found := form.decode(word, found)) is None:
                break
        if found is None or found.size > len(head):
            return None
        # What follows a scale prefix can make it part of a longer instruction.
        if "scale_prefix" not in found.opcode.traits:
            if len(known) >= _MAX_KNOWN:
                known.clear()
            known[head[: found.size]] = found
        return found

    @cached_property
    def opcodes(self) -> tuple[Opcode, ...]:
        """Every row that the target has. An opcode has a row for each encoding and addressing mode."""
        return tuple(form.opcode for form in self.forms())

    def forms(self) -> Iterator[Form]:
        keys = (tuple(line.split(" ", 2)[:2]) for line in table_lines(self.target.family))
        for name, op in dict.fromkeys(keys):
            layout = self._layouts[name]
            yield from self._forms(layout, layout.fields["op"].place(int(op)))

    def match(self, word: int) -> tuple[Form, ...]:
        """The row for the instruction at the low end of `word`: two for a dual-issue pair, or none."""
        top_bits = word >> _TOP_SHIFT & _TOP_MASK
        if (candidates := self._candidates[top_bits]) is None:
            candidates = self._candidates[top_bits] = self._find_layouts(top_bits)
        for escape_mask, escapes, halves in candidates:
            if (not escape_mask or word & escape_mask in escapes) and (found := self._rows_for(word, halves)):
                return found
        return ()

    def _rows_for(self, word: int, halves: list[_Half]) -> tuple[Form, ...]:
        """A row for each half, or none at all if one of them has none."""
        found: tuple[Form, ...] = ()
        for layout, op_mask, rows in halves:
            op_bits = word & op_mask
            if (forms := rows.get(op_bits)) is None:
                forms = rows[op_bits] = self._forms(layout, op_bits)
            for form in forms:
                if word & form.mask == form.value:
                    found += (form,)
                    break
            else:
                return ()
        return found

    def _find_layouts(self, top_bits: int) -> list[_Candidate]:
        leading = f"{top_bits:0{_TOP_BITS}b}"
        fitting = [layout for layout in self._layouts.values() if leading.startswith(layout.leading)]
        fitting = [layout for layout in fitting if layout.leading == fitting[0].leading]
        halves = [_Half(layout, layout.fields["op"].mask, {}) for layout in fitting]
        if fitting and fitting[0].encoding == "vopd":
            return [_Candidate(0, set(), halves)]
        candidates = []
        for half in halves:
            escape = half.layout.escape or Field(())
            candidates.append(_Candidate(escape.mask, set(map(escape.place, half.layout.escapes)), [half]))
        return candidates

    def _parse_forms(self, layout: Layout, op_bits: int) -> list[Form]:
        forms = []
        slot = partial(self._slot, layout=layout)
        for line in table_rows(self.target.family, f"{layout.name} {layout.fields['op'].read(op_bits)} "):
            columns = line.split("|")
            only = set(columns[-1].split())
            sizes = only & {"wave32", "wave64"}
            if sizes <= {f"wave{self.wave_size}"} and (only == sizes or self.target.name in only):
                forms.append(Form(columns, layout, self.target, self.wave_size, slot))
        return forms


@cache
def _shared(name: str, wave_size: int) -> Decoder:
    return Decoder(TARGETS[name], wave_size)


def decoder(target: Target, wave_size: int | None = None) -> Decoder:
    """The shared decoder for a target, at its default wave size unless one is given."""
    return _shared(target.name, wave_size or target.default_wave_size)
