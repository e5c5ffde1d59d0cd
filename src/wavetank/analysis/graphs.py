"""A kernel's control-flow graph, made of functions that the kernels of a code object share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from wavetank.analysis.blocks import Block, Exit, Function, Gap, GapKind
from wavetank.analysis.constants import Constants, Pointer
from wavetank.analysis.scan import Scan
from wavetank.analysis.text import Text
from wavetank.findings import Place
from wavetank.isa import printer
from wavetank.isa.decoder import decoder
from wavetank.isa.instruction import Instruction
from wavetank.objects import CodeObject, Kernel
from wavetank.objects.registers import entry_registers

# Where LLVM's and GCC's calling conventions put the return address.
ABI_LINKS = (30, 18)


class Program:
    """The code of one object at one wave size."""

    def __init__(self, code: CodeObject, wave_size: int) -> None:
        self.code, self.target, self.wave_size = code, code.target, wave_size
        self._text = Text(code, decoder(code.target, wave_size))
        self._functions: dict[tuple[int, int, int | None], Function] = {}

    def function(self, address: int, mode: int = 0, link: int | None = None) -> Function:
        """The function at an address, with all that it calls. Callees are kept for next time."""
        pending: list[Function] = []

        def find(*key: int) -> Function:
            if (found := self._functions.get((key[0], key[1], key[2]))) is None:
                found = self._functions[key[0], key[1], key[2]] = Function(*key)
                pending.append(found)
            return found

        if link is None:
            pending.append(root := Function(address, mode, None))
        else:
            root = find(address, mode, link)
        for function in pending:
            scan = Scan(self._text, function)
            for block, target in scan.calls.items():
                block.callee = find(target, block.mode, _link(block))
            for block, targets in scan.choices.items():
                if _link(block) not in ABI_LINKS:
                    block.choices = tuple(
                        find(target, block.mode, _link(block)) for target in sorted(targets)
                    )
        return root

    def callable_functions(self, link: int) -> list[Function]:
        """What a call through an unknown pointer may reach: every function that is not a kernel."""
        kernels = self._text.kernel_entries
        return [self.function(s.address, 0, link) for s in self.code.functions if s.address not in kernels]

    def constants(self, pointers: dict[int, Pointer] | None = None) -> Constants:
        return Constants.of_pointers(self._text.stored_address, pointers or {})

    def instruction(self, address: int) -> Instruction | None:
        """As it is encoded, whatever the mode."""
        return self._text.instruction(address)

    def text(self, address: int) -> str | None:
        instruction = self.instruction(address)
        return printer.text(instruction, self.target) if instruction else None

    def place(self, label: str, address: int) -> Place:
        return Place(label, address, self.text(address), self.code.user_source(address))


class Graph:
    """All the code that a kernel can reach. Iterating gives (address, instruction) pairs."""

    def __init__(self, program: Program, kernel: Kernel, root: Function | None = None) -> None:
        self.program, self.kernel, self.target = program, kernel, program.target
        self.root = root or program.function(kernel.start)
        self.entry = self.root.entry
        self.functions = self.root.closure  # the kernel's own, then those that it is known to call

    def __iter__(self) -> Iterator[tuple[int, Instruction]]:
        for block in self.blocks:
            yield from block

    @cached_property
    def blocks(self) -> list[Block]:
        return [block for function in self.functions for block in function.blocks]

    @cached_property
    def indirect_calls(self) -> list[Block]:
        return [block for function in self.functions for block in function.calls if block.callee is None]

    @cached_property
    def possible_callees(self) -> list[Function]:
        """Functions beyond `functions` that calls through unknown pointers may reach."""
        links = {_link(block) for block in self.indirect_calls}.intersection(ABI_LINKS)
        found = [function for link in links for function in self.program.callable_functions(link)]
        found += [function for block in self.indirect_calls for function in block.choices]
        known = set(self.functions)
        return list(dict.fromkeys(f for function in found for f in function.closure if f not in known))

    @cached_property
    def gaps(self) -> list[Gap]:
        """Those of `functions`, and calls through unknown pointers that follow no ABI and have no choices."""
        found = [gap for function in self.functions for gap in function.gaps]
        foreign = [
            block for block in self.indirect_calls if _link(block) not in ABI_LINKS and not block.choices
        ]
        return list(dict.fromkeys(found + [Gap(GapKind.UNKNOWN_TARGET, b.addresses[-1]) for b in foreign]))

    @cached_property
    def callers(self) -> dict[Function, list[Block]]:
        found = defaultdict(list)
        for function in self.functions:
            for block in function.calls:
                if block.callee:
                    found[block.callee].append(block)
        return dict(found)

    def successors(self, block: Block) -> Sequence[Block]:
        """What can run next: a call leads into its callee, if known, and a return to after each call."""
        if block.callee:
            return [block.callee.entry] if block.callee.entry else []
        if block.exit is Exit.RETURN:
            return [after for call in self.callers.get(block.function, ()) for after in call.successors]
        return block.successors

    def predecessors(self, block: Block) -> Sequence[Block]:
        """The reverse of `successors`."""
        if len(self.functions) == 1:
            return block.predecessors
        found = [
            b for before in block.predecessors for b in (before.callee.returns if before.callee else [before])
        ]
        return found + self.callers.get(block.function, []) if block is block.function.entry else found

    def along(self, path: Sequence[tuple[int, Instruction]]) -> "Graph":
        """The graph of a kernel that runs just these instructions, to see what rules make of one path."""
        line = Graph.__new__(Graph)
        line.program, line.kernel, line.target = self.program, self.kernel, self.target
        line.root = Function(path[0][0], 0, None)
        addresses, instructions = map(list, zip(*path, strict=True))
        line.entry = line.root.entry = Block(path[0][0], 0, addresses, instructions, line.root, Exit.END)
        line.root.blocks, line.functions = [line.entry], [line.root]
        return line

    def entry_constants(self) -> Constants:
        """The pointers that a wave starts with. Each one's base is its name in `entry_registers`."""
        pointers = [r for r in entry_registers(self.kernel) if r.name.endswith("_ptr") and r.dwords == 2]
        return self.program.constants({register.first: Pointer(register.name, 0) for register in pointers})


def _link(call: Block) -> int:
    return call.instructions[-1].operands["sdst"].index


def program(code: CodeObject, wave_size: int) -> Program:
    """The shared one. It is kept on the code object, so the two go together."""
    programs: dict[int, Program] = vars(code).setdefault("_programs", {})
    if wave_size not in programs:
        programs[wave_size] = Program(code, wave_size)
    return programs[wave_size]


def graph(code: CodeObject, kernel: Kernel, wave_size: int | None = None) -> Graph:
    """Built afresh each time, but for callees: keep it while it is needed."""
    return Graph(program(code, wave_size or kernel.wave_size), kernel)
