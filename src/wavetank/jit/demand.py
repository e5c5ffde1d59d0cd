"""Works backwards through a block to find what each step must produce, and where to keep it.

The exit and the scalar writes are needed, and so is every step with an effect. Following their values down to
the leaves shows which earlier results are needed, and for how long. Temporaries then get places in the frame.
"""

from collections import defaultdict
from collections.abc import Iterable

from wavetank.jit.block import (
    Block,
    Call,
    Check,
    LaneLoop,
    ReadLane,
    ReadState,
    Reduction,
    Step,
    Temporary,
    WriteLane,
    WriteState,
)
from wavetank.jit.leaves import InTemporary, VectorRegister
from wavetank.jit.records import aligned
from wavetank.lanes import Value


class Demand:
    """Drops the steps that nothing needs. `frame` is the stack space that the rest take."""

    def __init__(self, block: Block, wave_size: int) -> None:
        self._steps = block.steps
        self._row_size = 4 * wave_size
        self._uniform: set[Value] = set()  # those that are needed
        exit = block.exit
        ends = [value for value in (exit.condition, exit.address, exit.mode) if value is not None]
        self._need([*block.scalar_writes.values(), *ends], len(block.steps))
        self.steps: list[tuple[int, Step]] = []  # those that stay, each with its number in the block
        for number in reversed(range(len(block.steps))):
            if self._visit(block.steps[number], number):
                self.steps.append((number, block.steps[number]))
        self.steps.reverse()
        self.frame = self._place()

    def _visit(self, step: Step, number: int) -> bool:
        """Whether a step is needed. If it is, so are the values that it takes."""
        match step:
            case LaneLoop():
                step.outputs = [(space, value) for space, value in step.outputs if space.last_use >= 0]
                roots = [value for _, value in (*step.writes, *step.outputs)]
                roots += [reduction.source for reduction in step.reductions]
                if not roots:
                    return False
            case Call():
                roots = [arg for arg in (*step.args, step.when) if isinstance(arg, Value)]
            case ReadLane() | ReadState() if step.result not in self._uniform:
                return False
            case ReadLane():
                roots = [step.source, step.lane]
            case ReadState():
                roots = []
            case WriteLane():
                roots = [step.lane, step.value]
            case WriteState():
                roots = [step.value]
            case Check():
                roots = [step.failed, step.detail]
        self._need(roots, number)
        return True

    def _need(self, roots: Iterable[Value], number: int) -> None:
        # Lanes are computed afresh in each loop that uses them, and uniform values once.
        lanes: set[Value] = set()
        stack = list(roots)
        while stack:
            value = stack.pop()
            seen = lanes if value.width else self._uniform
            if value in seen:
                continue
            seen.add(value)
            if value.args:
                stack += value.args
            elif isinstance(value, VectorRegister):
                self._need_contents(value, number)
            elif isinstance(value, InTemporary):
                value.space.last_use = max(value.space.last_use, number)
            elif isinstance(value, Reduction):
                value.loop.reductions.append(value)

    def _need_contents(self, value: VectorRegister, number: int) -> None:
        """If the register is overwritten before this step, the loop that does so saves it first."""
        contents = value.contents
        if contents.overwritten_at is None or contents.overwritten_at >= number:
            if isinstance(step := self._steps[number], LaneLoop):
                step.reads[contents.register] = value
        elif contents.saved is None:
            writer = self._steps[contents.overwritten_at]
            assert isinstance(writer, LaneLoop), "a register was used after a routine had changed it in place"
            contents.saved = Temporary(self._row_size, last_use=number)
            writer.outputs.append((contents.saved, value))

    def _place(self) -> int:
        """Gives each temporary its offset, and the frame's size. Reuse keeps it in the host's L1 cache."""
        frame = 0
        free: dict[int, list[int]] = defaultdict(list)  # offsets, by size
        held: list[Temporary] = []
        for number, step in self.steps:
            made = [space for space, _ in step.outputs] if isinstance(step, LaneLoop) else []
            if isinstance(step, Call) and step.results:
                made.append(step.results)
            if made:
                for space in held:
                    if space.last_use < number:
                        free[space.size].append(space.offset)
                held = [space for space in held if space.last_use >= number] + made
            for space in made:
                if free[space.size]:
                    space.offset = free[space.size].pop()
                else:
                    space.offset = frame
                    frame = frame + aligned(space.size)
        return frame
