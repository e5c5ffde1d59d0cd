"""Takes the padding out of compiled kernels, one instruction at a time, to see which hazard rules notice."""

from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from wavetank import analysis, toolchain
from wavetank.checks.hazards import violations
from wavetank.isa.hazards import HAZARDS
from wavetank.isa.immediates import dependency_count_fields
from wavetank.isa.targets import TARGETS, target
from wavetank.objects import CodeObject
from wavetank.rules.hazard import HAZARD_TOLERATED, RULE_OF_ROW, requirement, sequence

KERNELS = Path(__file__).with_name("hazard_kernels.cl")
NOTES = frozenset(rule.id for rule in (*RULE_OF_ROW.values(), HAZARD_TOLERATED) if rule.opt_in)
EXPERT = ("-mllvm", "-amdgpu-expert-scheduling-mode")
WAVE64 = ("-mwavefrontsize64", "-DWAVE64")
# A name, a target and compiler flags.
BUILDS = {
    **{name: (name, ()) for name in ("gfx803", "gfx900", "gfx908", "gfx90a:xnack+", "gfx942", "gfx950")},
    **{name: (name, ()) for name in ("gfx1010", "gfx1030", "gfx1100", "gfx1151", "gfx1201", "gfx1250")},
    "gfx1100 wave64": ("gfx1100", WAVE64),
    "gfx1201 wave64": ("gfx1201", WAVE64),
    "gfx1201 expert": ("gfx1201", EXPERT),
    "gfx1250 expert": ("gfx1250", EXPERT),
}
OUTCOMES = ("error", "warning", "note", "survived")


def compiled(build, source=KERNELS, flags=()):
    name, own = BUILDS[build]
    return CodeObject(toolchain.build(source, target(name), flags=(*own, *flags)))


def weakenings(instruction, chip):
    """Each way to weaken an instruction that only pads: what to put in its place, or None to delete it."""
    operation, imm = instruction.opcode.operation, instruction.fields.get("imm")
    if operation in ("s_nop", "v_nop", "s_waitcnt_depctr"):
        yield None
    if operation == "s_nop" and imm:
        yield replace(instruction, fields={"imm": imm - 1})
    if operation == "s_waitcnt_depctr":
        waiting = [field for field in dependency_count_fields(chip).values() if field.mask & ~imm]
        for field in waiting if len(waiting) > 1 else ():
            yield replace(instruction, fields={"imm": imm | field.mask})


@contextmanager
def mutated(block, index, weaker):
    """Editing the graph gives what reassembling would, without moving any address."""
    addresses, instructions = block.addresses, block.instructions
    kept = [] if weaker is None else [weaker]
    block.instructions = [*instructions[:index], *kept, *instructions[index + 1 :]]
    block.addresses = [*addresses[: index + len(kept)], *addresses[index + 1 :]]
    try:
        yield
    finally:
        block.addresses, block.instructions = addresses, instructions


def _aligns_loop(block, index, chip):
    """From gfx10, LLVM fills the space before a loop's 64-byte line with s_nop 0."""
    rest = block.instructions[index:]
    return (
        chip.has("gfx10-insts") and block.end % 64 == 0 and all(i.opcode.operation == "s_nop" for i in rest)
    )


def _keys(graph):
    return {(found.severity, found.row, found.address, found.elapsed) for found in violations(graph, NOTES)}


def mutants(code, kernels=None, choose=list):
    """Yields each mutant's outcome, its graph and its address. `choose` may pick among a kernel's mutants."""
    for kernel in kernels or code.kernels.values():
        graph = analysis.graph(code, kernel)
        before = _keys(graph)
        sites = [
            (block, index, weaker)
            for block in graph.blocks
            for index, instruction in enumerate(block.instructions)
            for weaker in weakenings(instruction, code.target)
            if (weaker or len(block.instructions) > 1) and not _aligns_loop(block, index, code.target)
        ]
        for block, index, weaker in choose(sites):
            with mutated(block, index, weaker):
                severities = {severity for severity, *_ in _keys(graph) - before}
            yield (
                next((name for name in OUTCOMES if name in severities), "survived"),
                graph,
                block.addresses[index],
            )


def _chips(row):
    """Runs of the targets that a row applies to."""
    chips = [chip for chip in TARGETS.values() if not chip.generic]
    runs = [
        list(run)
        for applies, run in groupby(chips, lambda chip: row.applies(chip, max(chip.wave_sizes)))
        if applies
    ]
    text = ", ".join(run[0].name if len(run) == 1 else f"{run[0].name} to {run[-1].name}" for run in runs)
    return text + " in wave64" * ("wave64" in row.on) + " unless xnack-" * ("xnack" in row.on)


def reference_tables():
    """The part of docs/hazards.md that comes from the rows. Rows share sources, so those are numbered."""
    sources = list(dict.fromkeys(row.source for row in HAZARDS.values()))
    numbers = {source: number for number, source in enumerate(sources, 1)}
    lines = [
        "| Rule `hazard-` | Targets | Sequence | Needed in between | Level | [Source] and remarks |",
        "|---" * 6 + "|",
    ]
    for row in HAZARDS.values():
        remark = f"[{numbers[row.source]}] {row.remark}".rstrip()
        cells = row.name, _chips(row), sequence(row), requirement(row), row.severity, remark
        lines.append(f"| {' | '.join(cells)} |")
    lines += ["", "Sources:", ""]
    lines += [f"{number}. {source}." for source, number in numbers.items()]
    return "\n".join(lines) + "\n"
