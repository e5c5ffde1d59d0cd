"""Every place where code holds a distance, which moving anything in between would falsify.

Branches hold one, and so do sums: an s_getpc, with a constant added to its result. `References` visits all
the code that can run and collects both. What is left of the code sections is padding, dead code or data.
Wherever it cannot tell what an address is for, it says so, and the code is then not moved.
"""

from bisect import bisect_left
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

from wavetank import analysis
from wavetank.analysis import CODE, Block, Constants, Exit, Function, GapKind, Program
from wavetank.analysis.graphs import ABI_LINKS
from wavetank.isa.instruction import Instruction, Kind
from wavetank.objects import CodeObject, descriptor, image
from wavetank.objects.producer import is_from_clang
from wavetank.repair.bases import ENDS_A_SUM, is_base
from wavetank.repair.changes import RefusedError
from wavetank.repair.splice import Mover, Rank

_REACH = 32  # instructions from s_getpc to the end of its sum
# The instructions that add the low dword of a distance, with the sign that they give it.
_LOW = {"s_add_u32": 1, "s_add_i32": 1, "s_add_u64": 1, "s_sub_u32": -1, "s_sub_i32": -1}
_PADDING = (0xBF800000, 0xBF9F0000)  # s_nop 0 and s_code_end
_UNREADABLE = (GapKind.UNDECODABLE, GapKind.INSIDE, GapKind.MAYBE_INSIDE)


class Slot(NamedTuple):
    """Bytes of an instruction that grow with a distance."""

    instruction: int
    address: int
    size: int
    unit: int  # bytes of distance for each step of the value; negative if it is subtracted
    high: int | None = None  # where the upper dword of a 64-bit distance is


class Reference(NamedTuple):
    origin: int  # a branch or s_getpc, from whose end the distance counts
    size: int
    target: int
    slot: Slot | None

    def growth(self, moves: Mover) -> int:
        return moves.moved(self.target) - self.target - (moves.moved(self.origin, Rank.ITSELF) - self.origin)

    def value(self, code: CodeObject, moves: Mover) -> int:
        """What the slot must hold after the moves."""
        where = describe(code, self.origin)
        if self.slot is None:
            raise RefusedError(f"the distance from {where} would change, and no literal holds it")
        _, address, size, unit, _ = self.slot
        value = int.from_bytes(code.read(address, size), "little", signed=True) + self.growth(moves) // unit
        limit = 1 << (8 * size - 1)
        if not -limit <= value < limit:
            raise RefusedError(f"the branch at {where} would no longer reach its target")
        return value

    def rewritten(self, code: CodeObject, moves: Mover) -> Iterator[tuple[int, bytes]]:
        """The bytes that must change, by their old addresses."""
        value = self.value(code, moves)
        slot = self.slot
        assert slot is not None
        yield slot.address, value.to_bytes(slot.size, "little", signed=True)
        # Code that moves past the data turns a distance around, which carries into the upper dword.
        was_negative = int.from_bytes(code.read(slot.address, slot.size), "little", signed=True) < 0
        if was_negative != (value < 0):
            if slot.high is None:
                where = describe(code, self.origin)
                raise RefusedError(f"the distance from {where} changes sign, and no literal holds its sign")
            high = int.from_bytes(code.read(slot.high, 4), "little") + (1 if was_negative else -1)
            yield slot.high, (high % (1 << 32)).to_bytes(4, "little")


def describe(code: CodeObject, address: int) -> str:
    function = code.function_at(address)
    return f"{address:#x}" + (f" in {function.name}" if function else "")


def count_within(ascending: list[int], span: range) -> int:
    return max(bisect_left(ascending, span.stop) - bisect_left(ascending, span.start), 0)


class References:
    def __init__(self, code: CodeObject) -> None:
        self.code = code
        self.found: dict[int, Reference] = {}  # by origin
        self.unknown: dict[int, str] = {}  # why the instruction at an address may hold any distance
        self.bases: list[int] = []  # the origins of addresses of code that are used like those of data
        self.unreadable: set[int] = set()  # where decoding stopped, so that branches may have been missed
        self._stored = {
            row.address: (row.addend or 0) + (row.symbol.address if row.symbol else 0)
            for row in code.relocations
            if row.type == image.R_RELATIVE64 or (row.symbol and row.symbol.defined)
        }
        self._relocated = {row.address for row in code.relocations}
        self._stored_targets = set(self._stored.values())
        self._entries = {symbol.address for symbol in code.functions}
        self._spans: list[tuple[int, int]] = []
        self._reached: set[int] = set()
        self._goals: set[int] = set()  # of jumps through registers
        self._lost: set[int] = set()  # the addresses of such jumps whose goals are not known
        self._seen: set[Function] = set()
        self._sums: list[tuple[Reference, Block, int]] = []  # with the place of the s_getpc
        self.pieces: list[range] = []  # the data among the code
        self.aligned: set[int] = set()  # the starts of what must keep its alignment, besides functions
        self.to_data: dict[int, int] = {}  # the targets of sums that are addresses of data, by origin

        variables = [
            range(symbol.address, symbol.address + max(symbol.size, 1))
            for symbol in code.variables.values()
            if self._inside(symbol.address)
        ]
        program = self._visit_kernels()
        self._visit_other_functions(program, variables)
        self._dead_branches(program, variables)
        self._find_pieces(program, variables)
        self._sort_sums()

    def _visit_kernels(self) -> Program:
        """Gives the code as the last kernel's wave size decodes it, which serves for all that is left."""
        program = analysis.program(self.code, self.code.target.default_wave_size)
        for kernel in self.code.kernels.values():
            program = analysis.program(self.code, kernel.wave_size)
            for address in {kernel.start, kernel.entry}:
                self._visit(program, program.function(address))
        return program

    def _visit_other_functions(self, program: Program, variables: list[range]) -> None:
        for address in sorted(self._entries | set(filter(self._inside, self._stored_targets))):
            if address not in self._reached and not any(address in span for span in variables):
                # Nothing calls it directly, so only its returns tell which convention it follows.
                readings = (program.function(address, 0, link) for link in ABI_LINKS)
                returning = next((function for function in readings if function.returns), None)
                self._visit(program, returning or program.function(address, 0, ABI_LINKS[0]))

    def is_data(self, address: int) -> bool:
        in_code = any(address in span for span in self.code.code_ranges)
        return not in_code or any(address in piece for piece in self.pieces)

    def is_named(self, address: int) -> bool:
        """Whether a symbol of data, or a piece of data among the code, starts there."""
        return address in self._named

    def may_be_jumped_to(self, address: int) -> bool:
        if address in self._goals:
            return True
        if address in self._entries:  # unless it is one past the end of some data
            return not any(piece.stop == address for piece in self.pieces)
        function = self.code.function_at(address)
        return any(self.code.function_at(jump) == function for jump in self._lost)

    @cached_property
    def _named(self) -> set[int]:
        symbols = {symbol.address for symbol in self.code.symbols if symbol.defined and not symbol.absolute}
        ends = {span.stop for span in self.code.code_ranges}  # a label there belongs to no one section
        starts = {self._unpadded(piece).start for piece in self.pieces}
        return starts.union(filter(self.is_data, symbols - ends))

    def require_movable(self, changed: list[int], named: Container[int] = ()) -> None:
        """`changed` has the addresses where something is added.

        `named` has the origins of references that the source shows to be of data.
        """
        by_offset = "data is reached by an offset from an address in the code"
        bases = {origin: by_offset for origin in self.bases if origin not in named}
        for address, reason in (self.unknown | bases).items():
            raise RefusedError(f"the code cannot be moved: at {describe(self.code, address)}, {reason}")
        functions = {self.code.function_at(address) for address in changed}
        for address in sorted(self.unreadable):
            if self.code.function_at(address) in functions:
                where = describe(self.code, address)
                raise RefusedError(f"the code cannot be decoded from {where}, so its branches are not known")

    def _gaps(self) -> Iterator[range]:
        """The stretches of the code sections that no path runs."""
        spans = sorted(set(self._spans))
        for section in self.code.code_ranges:
            position = section.start
            first = bisect_left(spans, (section.start,))
            last = bisect_left(spans, (section.stop,))
            for start, stop in spans[first:last]:
                if position < start:
                    yield range(position, start)
                position = max(position, stop)
            if position < section.stop:
                yield range(position, section.stop)

    def _unpadded(self, span: range) -> range:
        data = self.code.read(span.start, len(span))
        used = [
            at for at in range(0, len(data), 4) if int.from_bytes(data[at : at + 4], "little") not in _PADDING
        ]
        return range(span.start + used[0], span.start + used[-1] + 4) if used else span[:0]

    def _find_pieces(self, program: Program, variables: list[range]) -> None:
        """What is pointed to but never run is data. In hand-written code, so may be whatever is left."""
        descriptors = sorted(kernel.descriptor_address for kernel in self.code.kernels.values())
        pointed = {reference.target for reference, _, _ in self._sums} | self._stored_targets
        marks = sorted(pointed | {span.start for span in variables})
        by_hand = not is_from_clang(self.code)
        for gap in self._gaps():
            contents = self._unpadded(gap)
            held = descriptor.SIZE * count_within(descriptors, gap)
            marked = count_within(marks, gap)
            if marked or held:
                self.aligned.add(gap.start)
            unexplained = by_hand and len(contents) > held and not self._is_unused(program, contents)
            if (contents and marked) or unexplained:
                self.pieces.append(gap)

    def _is_unused(self, program: Program, span: range) -> bool:
        """Whether it is a linker's zeros, or dead code that ends as code does."""
        if not any(self.code.read(span.start, len(span))):
            return True
        address = span.start
        last = None
        while address < span.stop and (last := program.instruction(address)):
            address += last.size
        return last is not None and not last.opcode.traits.isdisjoint(("end", "branch", "trap"))

    def _sort_sums(self) -> None:
        """Decides which sums are addresses of data, and which use an address in the code as a base."""
        ends = {span.stop for span in self.code.code_ranges}
        after_data = {piece.stop for piece in self.pieces}  # may be one past the end of that
        for (origin, _, target, _), block, index in self._sums:
            # Compilers send unreachable paths to the very end of the code.
            if self.is_data(target) and (target not in ends or is_base(block, index, function=False)):
                self.to_data[origin] = target
            elif is_base(block, index, function=target in self._entries and target not in after_data):
                self.bases.append(origin)

    def _inside(self, address: int) -> bool:
        return self.code.function_at(address) is not None

    def _visit(self, program: Program, root: Function) -> None:
        pending = [root]
        for function in pending:
            if function not in self._seen:
                self._seen.add(function)
                self._function(program, function)
                pending += [each for b in function.calls for each in (b.callee, *b.choices) if each]

    def _function(self, program: Program, function: Function) -> None:
        sums = []
        for block in function.blocks:
            self._reached.update(block.addresses)
            self._spans.append((block.address, block.end))
            self._branch(block.addresses[-1], block.instructions[-1])
            for index, instruction in enumerate(block.instructions):
                if instruction.opcode.operation == "s_getpc_b64":
                    if reference := _sum(program, block, index):
                        self.found[reference.origin] = reference
                        sums.append(reference.target)
                        self._sums.append((reference, block, index))
                    else:
                        self.unknown[block.addresses[index]] = "s_getpc is not followed by adding a constant"
        self.unreadable |= {gap.address for gap in function.gaps if gap.kind in _UNREADABLE}
        self._indirect_jumps(function, sums)

    def _indirect_jumps(self, function: Function, sums: list[int]) -> None:
        """Notes those whose targets would not follow a move. `sums` are the targets of the function's own."""
        # A table of relocated addresses moves with them. Anything else may be a base for arithmetic.
        bases = any(target not in self._entries and target not in self._relocated for target in sums)
        lost = {gap.address for gap in function.gaps if gap.kind is GapKind.UNKNOWN_TARGET}
        self._lost |= lost
        for block in function.blocks:
            address = block.addresses[-1]
            traits = block.instructions[-1].opcode.traits
            if "indirect" not in traits or address in self.found or block.exit is Exit.RETURN:
                continue
            goals: Sequence[Function | Block]
            if block.callee:
                goals = [block.callee]
            elif "call" in traits:
                goals = []
            else:
                goals = block.successors
            self._goals.update(goal.address for goal in (*goals, *block.choices))
            summed = (address in lost or not goals) and _ends_in_a_sum(block)
            if "pc_relative" in traits or summed or (address in lost and (bases or function.address in sums)):
                self.unknown[address] = "a jump is computed from distances that wavetank cannot see"
            elif any(goal.address not in sums and goal.address not in self._stored_targets for goal in goals):
                self.unknown[address] = "a jump's target is added up in several steps"

    def _branch(self, address: int, instruction: Instruction) -> None:
        if (target := instruction.branch_target(address)) is not None:
            if "direct" in instruction.opcode.traits:  # its low 16 bits count dwords
                slot: Slot | None = Slot(address, address, size=2, unit=4)
            else:
                slot = _literal(address, instruction)
            self.found[address] = Reference(address, instruction.size, target, slot)

    def _dead_branches(self, program: Program, variables: list[range]) -> None:
        """Code that no path reaches, such as what follows a trap, may still be run under a debugger."""
        pointed = {each.target for each in self.found.values()} - self._reached
        descriptors = {kernel.descriptor_address for kernel in self.code.kernels.values()}
        data = sorted(pointed | descriptors | {span.start for span in variables})
        spans = sorted(set(self._spans))
        for (_, address), (stop, _) in pairwise(spans):
            if count_within(data, range(address, stop)):
                continue
            start = address
            dead = {}
            while address < stop and address not in self._reached and (each := program.instruction(address)):
                dead[address] = each
                address += each.size
            if address != stop:  # it does not decode as a run of instructions
                continue
            for at, instruction in dead.items():
                target = instruction.branch_target(at)
                known = target is not None and (target in self._reached or target in dead)
                if known and self.code.function_at(at) == self.code.function_at(start - 1):
                    self._branch(at, instruction)


def _literal(address: int, instruction: Instruction) -> Slot | None:
    if any(operand.kind is Kind.LITERAL for operand in instruction.operands.values()):
        start = address + instruction.opcode.size
        has_two_dwords = instruction.size - instruction.opcode.size == 8
        return Slot(address, start, size=4, unit=1, high=start + 4 if has_two_dwords else None)
    return None


def _straight(block: Block, index: int) -> Iterator[tuple[int, Instruction]]:
    """The instructions from one on, for as far as no path leaves or joins."""
    yield from zip(block.addresses[index : index + _REACH], block.instructions[index:], strict=False)
    while (
        len(block.successors) == 1 and block.exit is Exit.FLOW and len(block.successors[0].predecessors) == 1
    ):
        block = block.successors[0]
        yield from block


def _ends_in_a_sum(block: Block) -> bool:
    """Whether its last instruction takes its target from an addition."""
    target = block.instructions[-1].operands.get("src0")
    writers = (each for each in block.instructions[-2::-1] if target and each.writes & target.registers)
    return (last := next(writers, None)) is not None and last.opcode.operation in ENDS_A_SUM


def _sum(program: Program, block: Block, index: int) -> Reference | None:
    """Follows an s_getpc to where a constant has been added to its result, in place."""
    getpc = block.instructions[index]
    pair = getpc.operands["sdst"]
    state = program.constants()
    sources: dict[int, Slot | None] = {}  # the literal that each register's number comes from
    slot = None
    for number, (address, instruction) in enumerate(islice(_straight(block, index), _REACH)):
        operation = instruction.opcode.operation
        operands = instruction.operands
        result = operands.get("sdst")
        uses_pair = (instruction.reads | instruction.writes) & pair.registers
        if number and uses_pair:
            if result is None or result.registers & ~pair.registers:  # the address leaks out half made
                return None
            if operation in _LOW and result.index == pair.index:
                term = operands["src1" if operands["src0"].registers & pair.registers else "src0"]
                slot = sources.get(term.index) if term.kind is Kind.SCALAR else _literal(address, instruction)
                slot = slot and slot._replace(unit=slot.unit * _LOW[operation])
        elif result and result.kind is Kind.SCALAR:
            sources[result.index] = _source(address, instruction, sources, state)
        state.step(address, instruction)
        if uses_pair and operation in ENDS_A_SUM:
            pointer = state.pointer(pair)
            if pointer is None or pointer.base != CODE:
                return None
            upper = _literal(address, instruction) if operation == "s_addc_u32" else None
            if slot and slot.unit == 1 and upper:
                slot = slot._replace(high=upper.address)
            return Reference(block.addresses[index], getpc.size, pointer.offset, slot)
    return None


def _source(
    address: int, instruction: Instruction, sources: dict[int, Slot | None], state: Constants
) -> Slot | None:
    """The literal that an instruction's result comes from, for a distance that is put in a register first."""
    operation = instruction.opcode.operation
    if operation in ("s_mov_b32", "s_add_i32", "s_add_u32"):
        return _literal(address, instruction)
    if operation == "s_abs_i32" and (operand := instruction.operands["src0"]).kind is Kind.SCALAR:
        source = sources.get(operand.index)
        is_negative = (state.number(operand) or 0) >> 31
        return source._replace(unit=-source.unit) if source and is_negative else source
    return None
