"""Control flow and dataflow over machine code: what the checks, `fix` and the sanitizers all build on."""

from wavetank.analysis.blocks import Block, Exit, Function, Gap, GapKind
from wavetank.analysis.constants import CODE, Constants, Pointer, constants
from wavetank.analysis.graphs import Graph, Program, graph, program
from wavetank.analysis.liveness import live_in, live_out
from wavetank.analysis.memo import Memo
from wavetank.analysis.modes import indexed
from wavetank.analysis.solver import solve
from wavetank.semantics.mode import GPR_INDEXING as INDEXING
from wavetank.semantics.mode import VSKIP

__all__ = [
    "CODE",
    "INDEXING",
    "VSKIP",
    "Block",
    "Constants",
    "Exit",
    "Function",
    "Gap",
    "GapKind",
    "Graph",
    "Memo",
    "Pointer",
    "Program",
    "constants",
    "graph",
    "indexed",
    "live_in",
    "live_out",
    "program",
    "solve",
]
