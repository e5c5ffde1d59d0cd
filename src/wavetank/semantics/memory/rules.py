"""Rules that only memory instructions can break. The machine has those about bounds."""

from wavetank.findings import Example, Rule

FLAT_SCRATCH_UNSET = Rule(
    id="stack-flat-scratch-not-set",
    severity="error",
    fatal=True,
    summary="A flat or scratch instruction reached private memory before FLAT_SCRATCH was set up",
    explanation="Before gfx942 and gfx11, a kernel must add its wave's offset to the flat scratch init "
    "registers and put the sum in FLAT_SCRATCH. Without the offset, every wave shares one stack.",
    hardware="a memory access fault, or waves that overwrite each other's stacks",
    faulty=Example(
        "s_mov_b64 flat_scratch, 0\ns_mov_b32 s4, 0\nscratch_store_dword off, v0, s4",
        target="gfx900",
        scratch=16,
        run="k(1, 64, [None])",
    ),
    sound=Example(
        "s_add_u32 flat_scratch_lo, s6, s9\ns_addc_u32 flat_scratch_hi, s7, 0\n"
        "s_mov_b32 s4, 0\nscratch_store_dword off, v0, s4",
        target="gfx900",
        scratch=16,
        run="k(1, 64, [None])",
    ),
)
M0_WRONG = Rule(
    id="memory-lds-m0",
    severity="error",
    summary="An LDS access depends on M0, which is unset or too small",
    explanation="On gfx8, M0 limits the addresses of every LDS instruction. On later chips it holds the LDS "
    "address for loads that go straight to LDS.",
    hardware="reads give zero and writes are dropped or misplaced, with no error",
    faulty=Example(
        "s_mov_b32 m0, 16\nv_lshlrev_b32 v1, 2, v0\nds_write_b32 v1, v0",
        target="gfx803",
        lds=256,
        run="k(1, 64, [None])",
    ),
    sound=Example(
        "s_mov_b32 m0, -1\nv_lshlrev_b32 v1, 2, v0\nds_write_b32 v1, v0",
        target="gfx803",
        lds=256,
        run="k(1, 64, [None])",
    ),
)
LDS_MISALIGNED = Rule(
    id="memory-lds-misaligned",
    severity="error",
    summary="An LDS address is not aligned, on a chip that needs it to be",
    explanation="gfx8 ignores the low bits of an LDS address that is not a multiple of the access's size.",
    hardware="the wrong bytes are accessed, with no error",
    faulty=Example(
        "s_mov_b32 m0, -1\nv_mov_b32 v1, 2\nds_write_b32 v1, v0",
        target="gfx803",
        lds=256,
        run="k(1, 64, [None])",
    ),
    sound=Example(
        "s_mov_b32 m0, -1\nv_mov_b32 v1, 4\nds_write_b32 v1, v0",
        target="gfx803",
        lds=256,
        run="k(1, 64, [None])",
    ),
)
MISUSE = Rule(
    id="memory-instruction-misused",
    severity="error",
    fatal=True,
    summary="A memory instruction was used in a way that its manual rules out",
    explanation="Transposing loads need every lane, multicast masks must name the workgroup that asks, "
    "scalar buffer offsets cannot be negative, monitored loads must be aligned, and private memory has no "
    "64-bit atomics.",
    hardware="a memory violation, or undefined results",
    faulty=Example(
        "v_lshlrev_b32 v1, 3, v0\nds_read_b64_tr_b16 v[2:3], v1",
        target="gfx950",
        lds=512,
        run="k(1, 16, [None])",
    ),
    sound=Example(
        "v_lshlrev_b32 v1, 3, v0\nds_read_b64_tr_b16 v[2:3], v1",
        target="gfx950",
        lds=512,
        run="k(1, 64, [None])",
    ),
)
