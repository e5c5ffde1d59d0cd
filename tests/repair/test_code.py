"""What goes where, in small kernels."""

import numpy as np
import pytest
from support import examples, repairs
from support.build import FAMILIES, as_target, assemble_kernel, assembly_text, compile_text, source_file
from support.waits import built

import wavetank
from wavetank import analysis
from wavetank.isa.decoder import decoder
from wavetank.isa.waits import counters
from wavetank.objects import CodeObject
from wavetank.repair.encoding import assemble
from wavetank.rules.hazard import RULE_OF_ROW

LOAD = "global_load_b32 v1, v0, s[0:1]"


def lines(data):
    code = CodeObject(data)
    graph = analysis.graph(code, code.kernels["k"])
    return [graph.program.text(address) for address, _ in graph][:-1]


def repaired(body, target, **options):
    fixed = wavetank.fix(assemble_kernel(body.replace("; ", "\n"), target), **options)
    assert [finding for finding in fixed.findings if finding.rule.startswith(("wait", "hazard"))] == []
    return lines(fixed.data)


def same(body, target):
    return lines(assemble_kernel(body.replace("; ", "\n"), target))


@pytest.mark.parametrize("target", FAMILIES)
def test_encodings_are_the_assemblers(target):
    chip = as_target(target)
    model = counters(chip)
    used = {trait for opcode in decoder(chip).opcodes for trait in opcode.traits} & model.limits.keys()
    texts = [line for name in sorted(used) for line in model.assembly({name: model.limits[name] - 1})]
    texts += model.assembly(dict.fromkeys(used, 2))
    rows = (row for row in RULE_OF_ROW if row.applies(chip, max(chip.wave_sizes)))
    texts += [line for row in rows for line in row.cure.assembly(chip)]
    code = CodeObject(assemble_kernel("\n".join(texts), target))
    ours = b"".join(assemble(text, chip).data for text in texts)
    assert code.read(code.kernels["k"].entry, len(ours)) == ours


@pytest.mark.parametrize("rule", [r for r in RULE_OF_ROW.values() if not r.opt_in], ids=lambda rule: rule.id)
def test_every_hazard_is_cured(rule):
    fixed = wavetank.fix(examples.build(rule.faulty), doubtful=True)
    assert fixed.changes
    assert [finding for finding in fixed.findings if finding.rule.startswith(("wait", "hazard"))] == []
    assert repairs.counts(fixed.data)[1] <= repairs.counts(examples.build(rule.sound))[1] + 1


@pytest.mark.parametrize("target", ["gfx803", "gfx942", "gfx1201"])
def test_waits_are_the_weakest_and_tighten_in_place(target):
    reads = "s_mov_b32 m0, -1; read v1; read v2; read v3; read v4"
    sound = built(f"{reads}; wait ds 3; use v1; wait ds 1; use v3", target)
    assert lines(wavetank.fix(built(f"{reads}; use v1; use v3", target)).data) == lines(sound)
    loose = built(f"{reads}; wait ds 4; use v1; wait ds 2; use v3", target)
    fixed = wavetank.fix(loose).data
    assert (lines(fixed), len(fixed)) == (lines(sound), len(loose))


def test_a_copy_is_waited_for_before_the_barrier_that_publishes_it():
    copy = "s_mov_b32 m0, 0; s_nop 0; global_load_lds_dword v[2:3], off"
    read = "s_barrier; v_mov_b32 v4, 0; ds_read_b32 v1, v4"
    sound = same(f"{copy}; s_waitcnt vmcnt(0); {read}", "gfx942")
    assert repaired(f"{copy}; {read}", "gfx942") == sound
    assert repaired(f"{copy}; s_waitcnt vmcnt(1); {read}", "gfx942") == sound


def test_one_nop_serves_several_hazards():
    mfma = "v_mfma_f32_4x4x1_16b_f32 v[4:7], v0, v0, 0"
    uses = "v_mov_b32 v8, v4; v_mov_b32 v9, v5"
    wanted = same(f"{mfma}; s_nop 3; {uses}", "gfx942")
    assert repaired(f"{mfma}; {uses}", "gfx942") == repaired(f"{mfma}; s_nop 1; {uses}", "gfx942") == wanted


def test_clauses_end_before_a_wait():
    second, uses = "global_load_b32 v2, v0, s[0:1]", "global_load_b32 v3, v1, s[0:1]"
    for faulty, sound in {
        f"{LOAD}; s_clause 1; {uses}; {second}": f"{LOAD}; s_waitcnt vmcnt(0); s_clause 1; {uses}; {second}",
        f"s_clause 2; {LOAD}; {second}; {uses}": f"s_clause 1; {LOAD}; {second}; s_waitcnt vmcnt(1); {uses}",
        f"s_clause 1; {LOAD}; {uses}": f"s_nop 0; {LOAD}; s_waitcnt vmcnt(0); {uses}",
    }.items():
        assert repaired(faulty, "gfx1100") == same(sound, "gfx1100")


def test_delay_hints_keep_their_instructions():
    def body(skip, first="", second=""):
        hint = f"s_delay_alu instid0(VALU_DEP_1) | instskip({skip}) | instid1(VALU_DEP_1)"
        start = f"{LOAD}; global_load_b32 v2, v0, s[0:1]; v_mov_b32 v3, 0"
        return f"{start}; {first}; {hint}; v_add_f32 v3, v3, v1; {second}; v_add_f32 v3, v3, v2"

    sound = body("SKIP_1", "s_waitcnt vmcnt(1)", "s_waitcnt vmcnt(0)")
    assert repaired(body("NEXT"), "gfx1100") == same(sound, "gfx1100")


def test_a_branch_that_comes_to_have_the_forbidden_offset():
    body = f"{LOAD}; s_cmp_eq_u32 s2, 0; s_cbranch_scc1 1f; v_mov_b32 v2, v1; .fill 61, 4, 0xbf800000; 1:"
    assert "s_cbranch_scc1 64" in repaired(body.replace("b32 v1", "dword v1"), "gfx1010")


STORE = "v_mov_b32 v2, 0; global_store_dword v2, v1, s[4:5]"
START = "s_load_dwordx2 s[4:5], s[0:1], 0; v_mov_b32 v1, 7"
SKIPPED = "v_mov_b32 v3, s4; v_mov_b32 v1, 8"  # needs a wait, and is jumped over
JUMPS = {
    "a number for a branch": f"s_cmp_eq_u32 s2, 0; s_cbranch_scc1 2; {SKIPPED}",
    "a sum in a register": "s_cmp_eq_u32 s2, 1; s_cbranch_scc1 2f; s_getpc_b64 s[8:9]; "
    "3: s_add_i32 s10, 1f-3b, 0; "
    f"s_add_u32 s8, s8, s10; s_addc_u32 s9, s9, 0; s_setpc_b64 s[8:9]; 2: {SKIPPED}; 1:",
    "a table of addresses": "s_cmp_eq_u32 s2, 1; s_cbranch_scc1 2f; s_getpc_b64 s[8:9]; "
    "s_add_u32 s8, s8, table@rel32@lo+4; s_addc_u32 s9, s9, table@rel32@hi+12; "
    "s_load_dwordx2 s[8:9], s[8:9], s2; "
    f"s_waitcnt lgkmcnt(0); s_setpc_b64 s[8:9]; 2: {SKIPPED}; 1:; "
    '.pushsection .data.rel.ro,"aw"; .p2align 3; '
    "table: .quad 1b; .popsection",
    "data among the code": "s_getpc_b64 s[8:9]; s_add_u32 s8, s8, seven@rel32@lo+4; "
    f"s_addc_u32 s9, s9, seven@rel32@hi+12; {SKIPPED}; s_load_dword s8, s[8:9], 0; s_branch 1f; "
    "seven: .long 7, 0xbf820001; 1: v_mov_b32 v1, s8",
}


def address(symbol, offset=0):
    low, high = f"{symbol}@rel32@lo{4 + offset:+}", f"{symbol}@rel32@hi{12 + offset:+}"
    return f"s_getpc_b64 s[8:9]; s_add_u32 s8, s8, {low}; s_addc_u32 s9, s9, {high}"


# Compilers fold the constant of `g[i - 1]` into the address.
for short in (4, 0x4000):
    JUMPS[f"an address {short} bytes short of a global"] = (
        f"{address('g', -short)}; {SKIPPED}; s_load_dword s8, s[8:9], {short}; v_mov_b32 v1, s8; "
        ".pushsection .data; g: .long 7, 8, 9, 10; .popsection"
    )


@pytest.mark.parametrize("kind", ["binary", "source"])
@pytest.mark.parametrize("jump", JUMPS)
def test_distances_follow_the_code(jump, kind):
    text = assembly_text(f"{START}; {JUMPS[jump]}; {STORE}".replace("; ", "\n"), "gfx942")
    if kind == "source":
        data = compile_text(wavetank.fix(source_file(text, ".s")).data.decode(), ".s", "gfx942")
    else:
        data = wavetank.fix(compile_text(text, ".s", "gfx942")).data
    out = np.zeros(1, "i4")
    wavetank.Device("gfx942").load(data)["k"](1, 1, [out])
    assert out[0] == 7


@pytest.mark.parametrize(
    ("jump", "reason"),
    [
        (f"s_cbranch_scc1 1f; {SKIPPED}; .fill 32765, 4, 0xbf800000; 1:", "no longer reach"),
        (
            f"s_getpc_b64 s[8:9]; s_add_u32 s8, s8, s2; s_addc_u32 s9, s9, 0; {SKIPPED}",
            "not followed by adding",
        ),
        (f"s_getpc_b64 s[8:9]; s_add_u32 s8, s8, 16; s_addc_u32 s9, s9, 0; {SKIPPED}", "no literal holds it"),
        (f"{address('k')}; s_load_dword s8, s[8:9], 0x100; {SKIPPED}", "offset from an address in the code"),
        (f"{address('1f')}; 1: v_mov_b32 v4, s8; {SKIPPED}", "offset from an address in the code"),
        (
            f"{address('3f')}; s_load_dword s10, s[8:9], s2; s_add_u32 s8, s8, s10; s_addc_u32 s9, s9, -1; "
            "s_swappc_b64 s[30:31], s[8:9]; s_endpgm; 2: s_setpc_b64 s[30:31]; 3: .long 2b-3b",
            "computed from distances",
        ),
        (f"{SKIPPED}; .long 0xffffffff", "cannot be decoded"),
    ],
)
def test_refusals(jump, reason):
    data = assemble_kernel(f"{START}; s_cmp_eq_u32 s2, 0; {jump}; {STORE}".replace("; ", "\n"), "gfx942")
    with pytest.raises(wavetank.UnsupportedError, match=reason):
        wavetank.fix(data)


def test_preloaded_arguments_keep_their_prologue():
    body = "s_load_dwordx2 s[2:3], s[0:1], 0; s_waitcnt lgkmcnt(0); s_branch 1f; .p2align 8; 1: "
    body += f"{START}; {STORE}"
    options = {"user_sgpr_kernarg_preload_length": 2, "user_sgpr_count": 4}
    old = CodeObject(assemble_kernel(body.replace("; ", "\n"), "gfx942", **options))
    fixed = wavetank.fix(old.data)
    new = CodeObject(fixed.data)
    assert (len(fixed.changes), fixed.findings) == (1, [])
    assert new.read(new.kernels["k"].entry, 260) == old.read(old.kernels["k"].entry, 260)
