"""A kernel's control-flow graph, made of functions that the kernels of a code object share.

A `Program` scans each function once for each mode and return register that it is called with. A `Graph` is a
kernel's own function with all that it calls, and adds the edges of calls and returns.
"""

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
        self.code = code
        self.target = code.target
        self.wave_size = wave_size
        self._text = Text(code, decoder(code.target, wave_size))
        self._functions: dict[tuple[int, int, int], Function] = {}  # by address, mode and link

    def function(self, address: int, mode: int = 0, link: int | None = None) -> Function:
        """The function at an address, with all that it calls. Callees are kept for next time."""
        unscanned: list[Function] = []
        if link is None:
            root = Function(address, mode, None)
            unscanned.append(root)
        else:
            root = self._callee(address, mode, link, unscanned)
        for function in unscanned:
            scan = Scan(self._text, function)
            for block, target in scan.calls.items():
                block.callee = self._callee(target, block.mode, _link(block), unscanned)
            for block, targets in scan.choices.items():
                if _link(block) not in ABI_LINKS:
                    block.choices = tuple(
                        self._callee(target, block.mode, _link(block), unscanned)
                        for target in sorted(targets)
                    )
        return root

    def _callee(self, address: int, mode: int, link: int, unscanned: list[Function]) -> Function:
        """One that is new has no blocks yet, and is added to `unscanned`."""
        key = address, mode, link
        if key not in self._functions:
            self._functions[key] = Function(address, mode, link)
            unscanned.append(self._functions[key])
        return self._functions[key]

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
        self.program = program
        self.kernel = kernel
        self.target = program.target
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
        reached = dict.fromkeys(callee for function in found for callee in function.closure)
        known = set(self.functions)
        return [function for function in reached if function not in known]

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
        found: list[Block] = []
        for before in block.predecessors:
            found += before.callee.returns if before.callee else [before]
        if block is block.function.entry:
            found += self.callers.get(block.function, [])
        return found

    def along(self, path: Sequence[tuple[int, Instruction]]) -> "Graph":
        """The graph of a kernel that runs just these instructions, to see what rules make of one path."""
        addresses, instructions = map(list, zip(*path, strict=True))
        root = Function(addresses[0], 0, None)
        root.entry = Block(addresses[0], 0, addresses, instructions, root, Exit.END)
        root.blocks = [root.entry]
        return Graph(self.program, self.kernel, root)

    def entry_constants(self) -> Constants:
        """The pointers that a wave starts with. Each one's base is its name in `entry_registers`."""
        pointers = [r for r in entry_registers(self.kernel) if r.name.endswith("_ptr") and r.dwords == 2]
        return self.program.constants({register.first: Pointer(register.name, 0) for register in pointers})


def _link(call: Block) -> int:
    """The first register of the return address."""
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
