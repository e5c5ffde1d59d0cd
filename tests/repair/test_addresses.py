"""An address means the same data after a repair, or the repair is refused."""

import numpy as np
import pytest
from support import repairs
from support.build import assembly_text, compile_text, source_file

import wavetank
from wavetank.objects import CodeObject

# Each load lacks a wait. There are enough of them for the code to outgrow its room before .data.
FOLDED = """
__constant__ int pad[512] = {1};
__device__ int table[4] = {11, 22, 33, 44};
__device__ int *stored = table - OFFSET;
extern "C" __global__ void k(int *x, long i) {
  asm volatile(".rept 2200\\n" LOAD "\\n v_mov_b32 v21, v20\\n.endr" : : "v"(x) : "v20", "v21");
  x[0] = table[i - OFFSET];
  x[1] = stored[i + 1];
  x[2] = pad[x[2]];
}
"""


def folded(target, offset):
    load = "global_load_dword" if target == "gfx942" else "global_load_b32"
    return compile_text(FOLDED, ".hip", target, f"-DOFFSET={offset}", f'-DLOAD="{load} v20, %0, off"')


def sections(data):
    return {section.name: section.address for section in CodeObject(data).elf.sections}


@pytest.mark.parametrize(
    ("target", "place"),
    [("gfx942", ".rodata"), ("gfx942", "nowhere"), ("gfx1201", ".rodata"), ("gfx1250", ".rodata")],
)
def test_a_folded_address_keeps_its_distance_from_all_data(target, place, tmp_path):
    at = sections(folded(target, 5000))
    offset = (at[".data"] - at[".rodata"] - 1024) // 4 if place == ".rodata" else -(10**6)
    data = folded(target, offset)
    fixed = wavetank.fix(data).data
    old, new = sections(data), sections(fixed)
    assert new[".data"] - new[".rodata"] == old[".data"] - old[".rodata"]
    assert new[".text"] > new[".data"]
    assert repairs.accepted_by_llvm(fixed, tmp_path)
    x = np.zeros(3, "i4")
    wavetank.Device(target).load(fixed)["k"](1, 1, [x, np.int64(offset + 1)])
    assert x.tolist() == [22, 33, 1]


def address(symbol, offset):
    low, high = f"{symbol}@rel32@lo{4 + offset:+}", f"{symbol}@rel32@hi{12 + offset:+}"
    return f"s_getpc_b64 s[8:9]; s_add_u32 s8, s8, {low}; s_addc_u32 s9, s9, {high}"


def read(symbol, offset):
    """Loads what is at the symbol, by way of an address that is `offset` bytes from it."""
    return f"{address(symbol, offset)}; s_mov_b64 s[10:11], s[8:9]; s_load_dword s8, s[10:11], {-offset}"


def kernel(start, data):
    """Stores s8 after `start`. The waits that it lacks push `data`, which is among the code, along."""
    body = f"s_load_dwordx2 s[4:5], s[0:1], 0; {start}; v_mov_b32 v1, s8; s_branch 1f; {data}; 1: "
    return assembly_text(f"{body}; global_store_dword v0, v1, s[4:5]".replace("; ", "\n"), "gfx942")


def result(data):
    out = np.zeros(1, "i4")
    wavetank.Device("gfx942", checks="bounds").load(data)["k"](1, 1, [out])
    return out[0]


INSIDE = "t: .long 7, 8, 9, 10"
OUTSIDE = ".pushsection .data; g: .long 7, 8, 9, 10; .popsection"
POINTER = f"{read('p', 0).replace('dword s8', 'dwordx2 s[8:9]')}; s_load_dword s8, s[8:9], {{}}"
STORED = ".pushsection .data; .p2align 3; p: .quad {}; .popsection"
# The code, the data, and whether a binary says enough to be repaired.
CASES = {
    "the middle of a table among the code": (read("t", 8), INSIDE, True),
    "far short of the only data": (read("t", -0x3000), INSIDE, True),
    "symbols both among the code and apart": (
        f"{read('g', 0)}; {read('t', 0)}",
        f"{INSIDE}; {OUTSIDE}",
        True,
    ),
    "short of one of two places with data": (read("t", -0x3000), f"{INSIDE}; {OUTSIDE}", False),
    "one past the end, where code follows": (read("t", 16), INSIDE, False),
    "short of a table, where code precedes": (read("t", -24), INSIDE, False),
    "a stored address outside every section": (
        POINTER.format(-0x9000),
        f"{OUTSIDE}; {STORED.format('g+0x9000')}",
        True,
    ),
    "a stored address of code for data": (POINTER.format(-16), f"{INSIDE}; {STORED.format('t+16')}", False),
    "a table of distances": (
        f"{read('d', 0)}; s_add_u32 s8, s8, s10; s_addc_u32 s9, s11, -1; s_load_dword s8, s[8:9], 0",
        f"{INSIDE}; .pushsection .data; d: .long t-.; .popsection",
        False,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_binary_is_repaired_where_that_is_provable(case):
    start, data, provable = CASES[case]
    code = compile_text(kernel(start, data), ".s", "gfx942")
    assert result(code) == 7
    if provable:
        assert result(wavetank.fix(code).data) == 7
    else:
        with pytest.raises(wavetank.UnsupportedError, match="data"):
            wavetank.fix(code)


@pytest.mark.parametrize("case", CASES)
def test_assembly_names_what_it_means(case):
    start, data, _ = CASES[case]
    fixed = wavetank.fix(source_file(kernel(start, data), ".s"))
    assert fixed.changes
    assert result(compile_text(fixed.data.decode(), ".s", "gfx942")) == 7


def test_a_jump_by_an_offset_from_a_stored_address_is_refused():
    jump = f"{read('p', 0).replace('dword s8', 'dwordx2 s[8:9]')}; s_add_u32 s8, s8, s2; s_addc_u32 s9, s9, 0"
    text = kernel(f"{jump}; s_setpc_b64 s[8:9]; 2: s_nop 0", STORED.format("2b"))
    with pytest.raises(wavetank.UnsupportedError, match="computed from distances"):
        wavetank.fix(compile_text(text, ".s", "gfx942"))
