"""Works backwards through a block to find what each step must produce, and where to keep it."""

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
        self._row = 4 * wave_size
        self._uniform: set[Value] = set()
        exit = block.exit
        ends = [value for value in (exit.condition, exit.address, exit.mode) if value is not None]
        self._need([*block.scalar_writes.values(), *ends], len(block.steps))
        kept = [(n, step) for n, step in reversed(list(enumerate(block.steps))) if self._visit(step, n)]
        kept.reverse()
        self.steps = kept
        self.frame = self._place()

    def _visit(self, step: Step, number: int) -> bool:
        match step:
            case LaneLoop():
                step.outputs = [output for output in step.outputs if output[0].last_use >= 0]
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
        contents = value.contents
        if contents.overwritten_at is None or contents.overwritten_at >= number:
            if isinstance(step := self._steps[number], LaneLoop):
                step.reads[contents.register] = value
        elif contents.saved is None:
            writer = self._steps[contents.overwritten_at]
            assert isinstance(writer, LaneLoop), "a register was used after a routine had changed it in place"
            contents.saved = Temporary(self._row, last_use=number)
            writer.outputs.append((contents.saved, value))

    def _place(self) -> int:
        """Reuses space, to stay in the host's first cache."""
        frame = 0
        free: dict[int, list[int]] = defaultdict(list)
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
                    space.offset, frame = frame, frame + aligned(space.size)
        return frame
