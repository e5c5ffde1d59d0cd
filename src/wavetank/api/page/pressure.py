"""How many registers hold values that may yet be read, along a kernel's code.

The live registers are counted at each instruction. The chart shows the peak of each run of instructions, and
the table the peak of each source line.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from wavetank.analysis import Graph, live_out
from wavetank.analysis.liveness import live_before
from wavetank.api.page.charts import Chart, Step
from wavetank.findings import Source
from wavetank.findings.sources import source_line
from wavetank.findings.text import near, shortened
from wavetank.isa.instruction import AGPR_BIT, VCC, VGPR_BIT
from wavetank.rounding import divide_up, round_up

_COLUMNS = 240
_LINES = 25

Counts = tuple[int, ...]  # of live registers, for each register file


class Line(NamedTuple):
    place: str
    text: str
    peaks: Counts
    instructions: int


class Pressure(NamedTuple):
    chart: Chart
    peaks: Counts
    lines: list[Line]  # those with the most live registers, in source order
    lines_left_out: int
    overstated: bool  # some code is unknown or indexes registers, so all of them count as live there


def _peaks(counts: Iterable[Counts]) -> Counts:
    return tuple(map(max, zip(*counts, strict=True)))


def pressure(graph: Graph) -> Pressure | None:
    files = _register_files(graph)
    at, overstated = _count_live(graph, list(files.values()))
    if not at:
        return None
    sources = {address: graph.program.code.source(address) for address in sorted(at)}
    peaks = _peaks(at.values())
    steps = list(_steps(graph, list(files), at, sources))
    top = round_up(max(peaks) + 1, 8)
    chart = Chart("Live registers", "by instruction, in address order", list(files), steps, top)

    by_line = defaultdict(list)
    for address, source in sources.items():
        if source and source.line:
            by_line[source.file, source.line].append(at[address])
    highest = sorted(by_line, key=lambda line: _peaks(by_line[line]), reverse=True)[:_LINES]
    lines = [_line(Source(*line), by_line[line]) for line in sorted(highest)]
    return Pressure(chart, peaks, lines, len(by_line) - len(lines), overstated)


def _register_files(graph: Graph) -> dict[str, int]:
    """The kernel's registers in each file, as a bit set. AGPRs are left out unless the code uses them."""

    def registers(first: int, count: int) -> int:
        return ((1 << count) - 1) << first

    kernel = graph.kernel
    files = {"VGPRs": registers(VGPR_BIT, kernel.vgprs), "SGPRs": registers(0, min(kernel.sgprs, VCC))}
    if any((function.reads | function.writes) >> AGPR_BIT > 0 for function in graph.functions):
        files["AGPRs"] = registers(AGPR_BIT, kernel.agprs)
    return files


def _count_live(graph: Graph, files: list[int]) -> tuple[dict[int, Counts], bool]:
    """The counts by address, and whether they are overstated."""
    at: dict[int, Counts] = {}
    overstated = False
    for block, after in live_out(graph).items():
        for address, instruction in reversed(list(block)):
            before = live_before(instruction, block.mode, after)
            # A result needs a register even if nothing reads it.
            sets = before, after | instruction.writes
            counts = tuple(max((live & file).bit_count() for live in sets) for file in files)
            at[address] = _peaks([counts, at[address]]) if address in at else counts
            after = before
            if before < 0:  # the set of all registers
                overstated = True
    return at, overstated


def _steps(
    graph: Graph, names: list[str], at: dict[int, Counts], sources: dict[int, Source | None]
) -> Iterator[Step]:
    """A column for each run of instructions. Its tip names the instruction with the most live registers."""
    addresses = sorted(at)
    width = divide_up(len(addresses), _COLUMNS)
    for first in range(0, len(addresses), width):
        run = addresses[first : first + width]
        worst = max(run, key=at.__getitem__)
        heights = _peaks(at[address] for address in run)
        figures = ", ".join(f"{count} {name}" for count, name in zip(heights, names, strict=True))
        tip = f"{figures}\n{worst:#x}: {graph.program.text(worst)}"
        if (source := sources[worst]) and source.line:
            tip += f"\n{near(source.file)}:{source.line}"
        yield Step(first + len(run), heights, tip)


def _line(source: Source, counts: list[Counts]) -> Line:
    text = shortened((source_line(source) or "").strip())
    return Line(f"{near(source.file)}:{source.line}", text, _peaks(counts), len(counts))
