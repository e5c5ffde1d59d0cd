"""Every path through the access routines, against a byte-by-byte model."""

import numpy as np
import pytest
from support.lanes import run
from support.memory import LANE_BYTES, dwords, finding_of, launch, random_bytes, run_on, set_exec, span

import wavetank

SIZES = {1: "b8", 2: "b16", 4: "b32", 8: "b64", 12: "b96", 16: "b128"}
LOADS = SIZES | {1: "u8", 2: "u16"}
WAVES = 150
UNTOUCHED = 0x5EED


def pattern(rng, lanes, size, room):
    """Offsets of one of the kinds that have a fast path, or nearly so."""
    last, steps = room - size, np.arange(lanes)
    kind = rng.integers(7)
    if kind == 0 and lanes > 8:
        return np.concatenate([pattern(rng, 8, size, room) for _ in range(lanes // 8)])
    if kind == 1:
        return rng.integers(0, last + 1, lanes)
    step = [size, size, 0, size, size, size + 4, -size][kind]
    offsets = steps * step if abs(step) * lanes <= last else steps * 0
    offsets -= offsets.min()
    slack = last - offsets.max()
    offsets += rng.choice([0, slack, rng.integers(slack + 1), rng.integers(slack + 1) & ~3])
    if kind == 3:
        offsets[rng.integers(lanes)] = rng.integers(last + 1)
    return offsets


def cases(seed, lanes, size, room):
    """Offsets and active lanes for each wave. Inactive lanes point far away."""
    rng = np.random.default_rng([seed, lanes, size])
    offsets = np.array([pattern(rng, lanes, size, room) for _ in range(WAVES)])
    active = rng.random((WAVES, lanes)) < rng.choice([1, 1, 1, 0.9, 0.5, 0.05, 0], (WAVES, 1))
    active[::7] |= (rng.random((len(active[::7]), lanes // 8)) < 0.5).repeat(8, axis=1)
    offsets[~active & (rng.random((WAVES, 1)) < 0.5)] = 0x7654_3210
    masks = [int.from_bytes(np.packbits(row, bitorder="little"), "little") for row in active]
    return offsets, active, masks


def model(memory, places, active, size, data):
    """What each lane loads, and the memory after stores. Of lanes that overlap, the last wins."""
    after, loaded = memory.copy(), np.full((places.size, 4), UNTOUCHED, "u4")
    for lane in np.flatnonzero(active):
        place = places.flat[lane]
        loaded[lane, : -(-size // 4)] = dwords(memory[place : place + size])
        after[place : place + size] = data[lane, :size]
    return loaded, after


def operands(size):
    count = -(-size // 4)
    return span(0, count), span(4, count)


def registers(offsets, size):
    data = random_bytes(size, offsets.size, 16)
    return data, {
        "v[0:3]": np.full((1, 4), UNTOUCHED, "u4"),
        "v[4:7]": data,
        "v8": offsets.ravel().astype("u4"),
    }


@pytest.mark.parametrize("lanes", [32, 64])
@pytest.mark.parametrize("size", SIZES)
def test_global_lds_and_private(lanes, size):
    room, (result, source) = LANE_BYTES * lanes, operands(size)
    before = random_bytes(1, WAVES, room)
    starts = np.arange(WAVES)[:, None] * room

    offsets, active, masks = cases(2, lanes, size, room)
    own, _, _ = cases(3, lanes, size, LANE_BYTES)
    own = np.where(active, own % (LANE_BYTES - size + 1), own)
    data, inputs = registers(offsets, size)
    memory = before.copy()
    inputs |= {"v9": (offsets + starts + 100).ravel().astype("u4"), "v10": (own - 8).ravel().astype("u4")}
    load, store = f"load_{LOADS[size]} {result}", f"store_{SIZES[size]}"
    snippets = [
        f"global_{load}, v9, s[4:5] offset:-100\nglobal_{store} v9, {source}, s[4:5] offset:-100",
        f"ds_{load}, v8\nds_{store} v8, {source}",
        f"scratch_{load}, v10, off offset:8\nscratch_{store} v10, {source}, off offset:8",
    ]
    in_global, in_lds, in_private = run_on(
        "gfx1100", snippets, inputs, ["v[0:3]"], before,
        spaces=("lds", "private"), wave_size=lanes, masks=masks, buffers={"s[4:5]": memory},
    )  # fmt: skip

    loaded, after = model(before.ravel(), offsets + starts, active, size, data)
    for found, contents in ((in_global, memory), (in_lds, in_lds["lds"])):
        np.testing.assert_array_equal(found["v[0:3]"], loaded)
        np.testing.assert_array_equal(contents.ravel(), after)
    loaded, after = model(before.ravel(), own + starts + np.arange(lanes) * LANE_BYTES, active, size, data)
    np.testing.assert_array_equal(in_private["v[0:3]"], loaded)
    np.testing.assert_array_equal(in_private["private"].ravel(), after)


@pytest.mark.parametrize(("lanes", "size"), [(32, 4), (32, 1), (64, 8), (64, 16)])
def test_flat_lanes_in_different_arrays_and_apertures(lanes, size):
    room, (result, source) = LANE_BYTES * lanes, operands(size)
    before = random_bytes(4, WAVES, room)
    offsets, active, masks = cases(5, lanes, size, room)
    rng = np.random.default_rng(6)
    kinds = np.array([rng.integers(4, size=lanes // n).repeat(n) for n in rng.choice([1, 8, lanes], WAVES)])
    offsets = np.where(active & (kinds == 3), offsets % (LANE_BYTES - size + 1), offsets)
    data, inputs = registers(offsets, size)
    starts = np.arange(WAVES)[:, None] * room
    inputs |= {"v8": (offsets + starts * (kinds < 2)).ravel().astype("u4"), "v9": kinds.ravel().astype("u4")}
    vcc = "vcc" if lanes == 64 else "vcc_lo"
    text = "s_mov_b64 s[8:9], src_shared_base\ns_mov_b64 s[10:11], src_private_base\n"
    for kind in range(4):
        text += f"v_cmp_eq_u32 {vcc}, {kind}, v9\n"
        text += "".join(f"v_cndmask_b32 v{10 + n}, v{10 + n}, s{4 + 2 * kind + n}, {vcc}\n" for n in (0, 1))
    text += f"v_add_co_u32 v10, {vcc}, v10, v8\nv_add_co_ci_u32 v11, {vcc}, 0, v11, {vcc}\n"
    text += f"flat_load_{LOADS[size]} {result}, v[10:11]\nflat_store_{SIZES[size]} v[10:11], {source}"
    first, second = before.copy(), ~before
    (found,) = run_on(
        "gfx1100", [text], inputs, ["v[0:3]"], before,
        spaces=("lds", "private"), wave_size=lanes, masks=masks, buffers={"s[4:5]": first, "s[6:7]": second},
    )  # fmt: skip

    places = offsets + starts + kinds * before.size + (kinds == 3) * np.arange(lanes) * LANE_BYTES
    loaded, after = model(np.ravel([before, ~before, before, before]), places, active, size, data)
    np.testing.assert_array_equal(found["v[0:3]"], loaded)
    np.testing.assert_array_equal(np.ravel([first, second, found["lds"], found["private"]]), after)


@pytest.mark.parametrize("space", ["global", "ds", "scratch"])
@pytest.mark.parametrize("verb", ["load", "store"])
@pytest.mark.parametrize("size", [1, 4, 12])
def test_faults_are_exact_to_the_byte(space, verb, size):
    room, rng = 1000, np.random.default_rng(size)
    rule = {"global": "memory-out-of-bounds", "ds": "memory-lds-out-of-bounds", "scratch": "stack-overflow"}[
        space
    ]
    register = operands(size)[1]
    text = f"load_{LOADS[size]} {register}, v1" if verb == "load" else f"store_{SIZES[size]} v1, {register}"
    text += {"global": ", s[12:13] offset:-64", "ds": "", "scratch": ", off"}[space]
    body = "v_lshlrev_b32 v0, 2, v0\nglobal_load_b32 v1, v0, s[14:15]\n"
    body += "".join(f"v_mov_b32 v{n}, 0\n" for n in range(4, 8)) + f"WAIT\n{space}_{text}\nWAIT"
    body += "\nglobal_store_b32 v0, v4, s[12:13]"  # an LDS read out of range is an error only if it is used
    # A stack is rounded up, so its size is chosen to need no rounding.
    room = 1024 if space == "scratch" else room
    for _ in range(12):
        offsets = pattern(rng, 32, size, room)
        for shift in (room - size - offsets.max(), -offsets.min()):
            for excess in (0, 1 if shift >= 0 and offsets.max() + shift == room - size else -1):
                places = offsets + shift + excess
                args = [np.zeros(room, "u1"), (places + 64 * (space == "global")).astype("u4")]
                finding = finding_of("gfx1100", body, args, lds=room, scratch=1024)
                if excess:
                    lane = np.flatnonzero((places < 0) | (places + size > room))[0]
                    assert (finding.rule, finding.details["lane"]) == (rule, lane)
                    assert (finding.details["size"], finding.details["write"]) == (size, verb == "store")
                else:
                    assert finding is None


NARROW = {
    "ubyte": lambda v, old: v & 0xFF,
    "sbyte": lambda v, old: v.astype("i1").astype("u4"),
    "ushort": lambda v, old: v & 0xFFFF,
    "sshort": lambda v, old: v.astype("i2").astype("u4"),
    "ubyte_d16": lambda v, old: old & 0xFFFF0000 | v & 0xFF,
    "sbyte_d16": lambda v, old: old & 0xFFFF0000 | v.astype("i1").astype("u2"),
    "short_d16": lambda v, old: old & 0xFFFF0000 | v & 0xFFFF,
    "ubyte_d16_hi": lambda v, old: old & 0xFFFF | (v & 0xFF) << 16,
    "sbyte_d16_hi": lambda v, old: old & 0xFFFF | v.astype("i1").astype("u4") << 16,
    "short_d16_hi": lambda v, old: old & 0xFFFF | v << 16,
}


@pytest.mark.parametrize(
    ("target", "keeps"), [("gfx900", True), ("gfx942", False), ("gfx906:sramecc-", True)]
)
def test_narrow_loads_extend_and_keep_the_other_half_unless_there_is_ecc(target, keeps):
    memory, old = random_bytes(7, 256).view("u4"), random_bytes(8, 256).view("u4")
    snippets = [f"global_load_{name} v0, v1, s[4:5]" for name in NARROW]
    inputs = {"v0": old, "v1": np.arange(64, dtype="u4") * 4}
    for (name, expected), found in zip(
        NARROW.items(), run(target, snippets, inputs, buffers={"s[4:5]": memory}), strict=True
    ):
        np.testing.assert_array_equal(found["v0"], expected(memory, old * keeps), name)


def test_stores_of_the_high_half_and_loads_over_their_own_address():
    memory, data = np.zeros((64, 8), "u1"), random_bytes(9, 64, 4)
    text = """global_store_short_d16_hi v0, v2, s[4:5]
        global_store_byte_d16_hi v0, v2, s[4:5] offset:5
        global_load_dwordx2 v[0:1], v0, s[4:5]"""
    inputs = {"v0": np.arange(64, dtype="u4") * 8, "v2": data}
    (found,) = run("gfx900", [text], inputs, ["v[0:1]"], buffers={"s[4:5]": memory})
    expected = np.zeros((64, 8), "u1")
    expected[:, :2], expected[:, 5] = data[:, 2:], data[:, 2]
    np.testing.assert_array_equal(memory, expected)
    np.testing.assert_array_equal(found["v[0:1]"], expected.view("u8")[:, 0])


def test_gfx1250_offsets_are_signed_and_scaled():
    memory, index = random_bytes(10, 64, 8).view("u8")[:, 0], np.arange(-16, 16, dtype="i4")
    snippets = [
        f"{space}_load_b64 v[0:1], v2, s[4:5] offset:256 scale_offset" for space in ("global", "flat")
    ]
    for found in run("gfx1250", snippets, {"v2": index}, ["v[0:1]"], buffers={"s[4:5]": memory}):
        np.testing.assert_array_equal(found["v[0:1]"], memory[32 + index])


@pytest.mark.parametrize("lanes", [32, 64])
def test_addtid(lanes):
    memory = np.arange(2 * lanes + 1, dtype="u4")
    text = f"""{set_exec(lanes)}
        global_load_addtid_b32 v0, s[4:5] offset:4
        global_store_addtid_b32 v0, s[4:5] offset:{4 * lanes + 4}"""
    run("gfx1100", [text], {"s[20:21]": -2}, wave_size=lanes, buffers={"s[4:5]": memory})
    assert memory.tolist() == [*range(lanes + 2), *range(2, lanes + 1)]


@pytest.mark.parametrize("target", ["gfx1201", "gfx1250"])
@pytest.mark.parametrize(("space", "base"), [("global", "s[4:5]"), ("scratch", "off")])
def test_blocks_move_the_registers_that_m0_names(target, space, base):
    values, memory = random_bytes(11, 32, 128).view("u4"), np.zeros((32, 32), "u4")
    stored, loaded = 0x8F0F_00FD, 0x8A05_0031
    text = f"{space}_store_block v40, v[0:31], {base}\ns_mov_b32 m0, {loaded}\n"
    text += "".join(f"v_mov_b32 v{n}, 7\n" for n in range(32)) + f"{space}_load_block v[0:31], v40, {base}"
    inputs = {"v[0:31]": values, "v40": np.arange(32, dtype="u4") * 128 * (space == "global"), "m0": stored}
    (found,) = run(target, [text], inputs, ["v[0:31]"], buffers={"s[4:5]": memory}, scratch=128)
    bits = np.arange(32)
    np.testing.assert_array_equal(found["v[0:31]"], np.where(loaded >> bits & 1, values, 7))
    np.testing.assert_array_equal(memory, values * (stored >> bits & 1) * (space == "global"))


def test_a_block_may_reach_past_the_allocation():
    memory = np.arange(32, dtype="u4")
    body = "s_mov_b32 m0, 15\nv_mov_b32 v0, 0\nglobal_load_block v[60:91], v0, s[12:13]\n"
    launch("gfx1201", body + "global_store_block v0, v[61:92], s[12:13]", [memory], checks="bounds")
    assert memory.tolist() == [1, 2, 3, 0, *range(4, 32)]  # a register that the wave lacks reads as v0


@pytest.mark.parametrize("setting", ["s_mov_b32 m0, {}", "s_mov_b32 s20, {}\ns_mov_b32 m0, s20"])
def test_only_the_registers_that_m0_selects_need_to_be_allocated(setting):
    body = setting + "\nv_mov_b32 v0, 0\nglobal_load_block v[60:91], v0, s[12:13]"
    assert launch("gfx1201", body.format(15), [np.zeros(32, "u4")]).findings == []
    with pytest.raises(wavetank.KernelError, match="v64"):
        launch("gfx1201", body.format(31), [np.zeros(32, "u4")])


def test_prefetches_never_fault_and_monitored_loads_load():
    memory = np.arange(32, dtype="u4")
    body = """v_mov_b64 v[2:3], 8
        s_mov_b64 s[20:21], 8
        s_mov_b64 s[22:23], 8
        global_prefetch_b8 v[2:3], off
        flat_prefetch_b8 v[2:3]
        s_prefetch_data s[20:21], 0, null, 31
        s_prefetch_inst s[20:21], 0, null, 31
        s_prefetch_data_pc_rel 0x7ffff0, null, 31
        s_buffer_prefetch_data s[20:23], 0, null, 31
        v_lshlrev_b32 v0, 2, v0
        v_xor_b32 v1, 4, v0
        global_load_monitor_b32 v2, v1, s[12:13] offset:{}
        WAIT
        global_store_b32 v0, v2, s[12:13]"""
    launch("gfx1250", body.format(0), [memory])
    assert memory.tolist() == [n ^ 1 for n in range(32)]
    assert finding_of("gfx1250", body.format(1), [memory]).rule == "memory-instruction-misused"
