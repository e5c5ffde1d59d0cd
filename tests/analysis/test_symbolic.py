"""The terms that decide branches, against the emulator, and the solver, against trying every value."""

import itertools
import operator
import random

import numpy as np
import pytest
from support.waits import built

import wavetank
from wavetank import analysis
from wavetank.analysis import symbolic
from wavetank.analysis.satisfy import satisfiable
from wavetank.analysis.terms import WORD, Node, Op, make, register, substitute
from wavetank.isa.instruction import SCC
from wavetank.objects import CodeObject

BINARY = "add_u32 sub_u32 add_i32 sub_i32 mul_i32 and_b32 or_b32 xor_b32 andn2_b32 orn2_b32 nand_b32 nor_b32"
BINARY += " xnor_b32 lshl_b32 lshr_b32 ashr_i32 min_i32 min_u32 max_i32 max_u32 cselect_b32 addc_u32 subb_u32"
RELATIONS = [f"{relation}_{kind}32" for relation in ("eq", "lg", "lt", "le", "gt", "ge") for kind in "iu"]
LINES = [
    *(f"s_{name} s10, s8, s9" for name in BINARY.split()),
    *(f"s_cmp_{name} s8, s9" for name in RELATIONS),
    *(f"s_cmpk_{name} s8, 0xfffe" for name in RELATIONS),
    *(f"s_{name} s8, s9" for name in ("bitcmp0_b32", "bitcmp1_b32")),
    *(f"s_{name} s10, s8" for name in ("not_b32", "cmov_b32")),
    *(f"s_{name} s10, 0x8001" for name in ("movk_i32", "cmovk_i32", "addk_i32", "mulk_i32")),
    "s_bfe_u32 s10, s8, 0x50003",
]
EDGES = (0, 1, 33, 0xFFFE, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFE)


def test_terms_agree_with_the_emulator():
    body = "s_load_dwordx2 s[4:5], s[0:1], 0; s_load_dwordx2 s[8:9], s[0:1], 8; v_mov_b32 v0, 0; wait km 0;"
    for n, line in enumerate(LINES):
        body += f"s_mov_b32 s10, s9; s_bitcmp1_b32 s8, 0; {line}; s_cselect_b32 s11, 1, 0;"
        body += (
            f"v_mov_b32 v2, s10; v_mov_b32 v3, s11; global_store_dwordx2 v0, v[2:3], s[4:5] offset:{8 * n};"
        )
    code = CodeObject(built(body, "gfx900", args=("ptr", "u32", "u32")))
    instructions = [each for _, each in analysis.graph(code, code.kernels["k"])][6::7][: len(LINES)]
    kernel = wavetank.Device("gfx900", checks="bounds").load(code.data)["k"]
    for a, b in itertools.product(EDGES, repeat=2):
        results = np.zeros((len(LINES), 2), np.uint32)
        kernel(1, 1, [results, a, b])
        before = {8: a, 9: b, 10: b, SCC: a & 1}
        for line, instruction, actual in zip(LINES, instructions, results.tolist(), strict=True):
            terms = symbolic.results[instruction]
            values = {place: substitute(term, before, -1) for place, term in terms.items()}
            exact = {place: value for place, value in values.items() if isinstance(value, int)}
            assert exact and exact.items() <= dict(zip((10, SCC), actual, strict=True)).items(), (line, a, b)


FORMULAS = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.SHIFT_LEFT: lambda a, b: a << b % 32,
    Op.SHIFT_RIGHT: lambda a, b: a >> b % 32,
    Op.EQUAL: operator.eq,
    Op.BELOW: operator.lt,
}
PAIRS = list(itertools.product(range(8), repeat=2))


def random_term(rng, depth):
    """A term of two three-bit variables, and its value for each pair of them."""
    if not depth:
        if rng.random() < 0.5:
            number = rng.choice((0, 1, 2, 5, WORD))
            return number, [number] * len(PAIRS)
        which = rng.randrange(2)
        return make(Op.AND, register(which), 7), [pair[which] for pair in PAIRS]
    op = rng.choice(list(FORMULAS))
    (first, lefts), (second, rights) = random_term(rng, depth - 1), random_term(rng, rng.randrange(depth))
    return make(op, first, second), [FORMULAS[op](*pair) & WORD for pair in zip(lefts, rights, strict=True)]


@pytest.mark.parametrize("seed", range(4))
def test_the_solver_agrees_with_trying_every_value(seed):
    rng = random.Random(seed)
    for _ in range(40):
        terms, values = zip(*(random_term(rng, 3) for _ in range(2)), strict=True)
        expected = any(map(all, zip(*values, strict=True)))
        nodes = frozenset(term for term in terms if isinstance(term, Node))
        assert (0 not in terms and satisfiable(nodes)) == expected, terms
