"""Buffer addressing, range rules and formats, against the manuals' formulas."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from support.build import as_target
from support.lanes import run
from support.memory import BIND, descriptor, dwords, finding_of, random_bytes, set_exec, span

ROOM = 1 << 13  # bytes for each wave
WAVES = 60
IMMEDIATE = 20
NAMES = {1: ("ubyte", "byte"), 4: ("dword",) * 2, 12: ("dwordx3",) * 2}
GENERATIONS = {"gfx803": 8, "gfx942": 9, "gfx1030": 10, "gfx1100": 11, "gfx1201": 12, "gfx1250": 12.5}


def random_buffer(rng, generation):
    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    elements = {8: (4, 16), 9: (4,), 10: (4,), 11: (4, 16), 12: (4, 16), 12.5: (16,)}[generation]
    return {
        "records": one_of(0, 5, 9, 40, 41, 102, 200, 4000),
        "stride": one_of(0, 0, 16, 48),
        "swizzle": one_of(0, 0, 0, *elements),
        "index_stride": 32 if generation == 12.5 else one_of(8, 16, 32),
        "add_lane": generation != 12.5 and one_of(False, False, False, True),
        "rule": one_of(0, 1) if generation == 12.5 else one_of(0, 1, 2, 3, 3, 3),
        "scale": one_of(0, 1) if generation >= 12 and rng.integers(3) == 0 else 0,
    }


def is_outside(generation, b, stride, indexed, index, end, soffset):
    if generation == 8:
        if b.add_lane and not indexed:
            return False
        if b.swizzle and stride:
            return index >= b.records or (indexed and end > stride)
        return index * stride + end > b.records - soffset
    if generation == 9:
        if b.add_lane and not indexed:
            return False
        return index >= b.records if indexed and stride else end + soffset > b.records
    if generation == 12.5:
        beyond = index * stride + end + soffset > b.records
        return not b.swizzle and (beyond or (b.rule == 1 and end + soffset > stride))
    structured = index >= b.records or end > stride
    raw = structured if b.swizzle and stride else end > b.records - soffset
    return [structured, index >= b.records, b.records == 0, raw][b.rule]


def locate(generation, fields, lane, index, offset, soffset, skipped, size):
    """A part's distance from the base, or None if it is out of range. `index` is None without idxen."""
    b, indexed = SimpleNamespace(**fields), index is not None
    index, stride = (index or 0) + lane * b.add_lane, b.stride * 4**b.scale
    if is_outside(generation, b, stride, indexed, index, offset + skipped + size, soffset):
        return None
    if not b.swizzle:
        return soffset + index * stride + offset + skipped
    if generation >= 12:
        offset, soffset = offset + soffset, 0
    if b.swizzle == 4:
        offset, skipped = offset + skipped, 0
    (index_msb, index_lsb), (offset_msb, offset_lsb) = (
        divmod(index, b.index_stride),
        divmod(offset, b.swizzle),
    )
    row = (index_msb * stride + offset_msb * b.swizzle) * b.index_stride
    return soffset + row + index_lsb * b.swizzle + offset_lsb + skipped


@pytest.mark.parametrize("target", GENERATIONS)
@pytest.mark.parametrize(("size", "mode"), [(12, "offen"), (1, "offen"), (4, "idxen offen")])
def test_random_descriptors(target, size, mode):
    generation, lanes = GENERATIONS[target], as_target(target).default_wave_size
    rng, count = np.random.default_rng([size, int(generation * 2)]), -(-size // 4)
    buffers = [random_buffer(rng, generation) for _ in range(WAVES)]
    offsets = rng.integers(0, 24, (WAVES, lanes)) * 4 + (
        rng.integers(4, size=(WAVES, lanes)) if size == 1 else 0
    )
    indices, soffsets = rng.integers(0, 12, (WAVES, lanes)), rng.choice([0, 0, 8, 48], WAVES)
    masks = [int(rng.choice([-1, rng.integers(1 << 62)])) for _ in range(WAVES)]
    before, data = random_bytes(1, WAVES + 4, ROOM).ravel(), random_bytes(2, WAVES * lanes, 16)
    memory = before.copy()
    where = f"{'v[8:9]' if 'idxen' in mode else 'v9'}, s[8:11], s12 {mode} offset:{IMMEDIATE}"
    text = f"{BIND}{set_exec(lanes)}\nbuffer_load_{NAMES[size][0]} {span(0, count)}, {where}\n"
    inputs = {
        "s[8:11]": [descriptor(target, **fields) + n * ROOM for n, fields in enumerate(buffers)],
        "s12": soffsets.tolist(),
        "s[20:21]": masks,
        "v[0:3]": 7,
        "v[4:7]": data,
        "v8": indices.ravel().astype("u4"),
        "v9": offsets.ravel().astype("u4"),
    }
    text += f"buffer_store_{NAMES[size][1]} {span(4, count)}, {where}"
    (found,) = run(target, [text], inputs, ["v[0:3]"], buffers={"s[4:5]": memory})

    current, loaded, part = before.copy(), np.tile([7, 0, 0, 0], (WAVES * lanes, 1)), min(size, 4)
    candidates = {}
    for wave, fields in enumerate(buffers):
        for lane, n in itertools.product(range(lanes), range(count)):
            if masks[wave] >> lane & 1:
                index = int(indices[wave, lane]) if "idxen" in mode else None
                offset, item = int(offsets[wave, lane]) + IMMEDIATE, wave * lanes + lane
                place = locate(generation, fields, lane, index, offset, int(soffsets[wave]), 4 * n, part)
                loaded[item, n] = 0
                if place is not None:
                    place += wave * ROOM
                    loaded[item, n] = dwords(current[place : place + part])[0]
                    candidates.setdefault(place, []).append(bytes(data[item, 4 * n : 4 * n + part]))
        # Which of several lanes' stores survives is not defined. A large stride reaches later waves' bytes.
        for place in [place for place in candidates if place >= wave * ROOM]:
            current[place : place + part] = memory[place : place + part]
    assert len(candidates) > 200
    near = np.repeat([not (b["add_lane"] and b["scale"]) for b in buffers], lanes)
    np.testing.assert_array_equal(found["v[0:3]"][near], loaded[near])
    np.testing.assert_array_equal(memory, current)
    assert all(bytes(memory[place : place + part]) in values for place, values in candidates.items())


@pytest.mark.parametrize("target", GENERATIONS)
def test_offsets_that_wrap_or_discard(target):
    memory = np.arange(1, 17, dtype="u4")
    inputs = {
        "s[8:11]": descriptor(target, 64),
        "s12": 0,
        "v4": np.array([-8, -12, 1 << 31, 52]).astype("u4"),
    }
    text = BIND + "buffer_load_dwordx2 v[0:1], v4, s[8:11], s12 offen offset:8"
    (found,) = run(target, [text], inputs, ["v[0:1]"], buffers={"s[4:5]": memory})
    assert found["v[0:1]"].tolist() == [0 if target == "gfx1250" else 2 << 32 | 1, 0, 0, 16]


@pytest.mark.parametrize("target", ["gfx900", "gfx1100"])
def test_an_invalid_format_unbinds_and_tfe_reports_success(target):
    memory = np.array([5], "u4")
    inputs = {"s[8:11]": [descriptor(target, 4), descriptor(target, 4, format=0)], "v[0:1]": -1}
    text = BIND + "buffer_load_dword v[0:1], off, s[8:11], 0 tfe"
    (found,) = run(target, [text], inputs, ["v[0:1]"], buffers={"s[4:5]": memory})
    assert found["v[0:1]"][[0, -1]].tolist() == [5, 0]


@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "gfx1250"])
def test_a_discard_offset_that_is_in_range_faults(target):
    def store(records):
        words = dwords(descriptor(target, records).to_bytes(16, "little"))
        body = "".join(f"s_mov_b32 s{20 + n}, {word}\n" for n, word in enumerate([*words, 0]))
        body += "s_or_b64 s[20:21], s[20:21], s[12:13]\nv_mov_b32 v1, 0xfffff000\n"
        return finding_of(
            target, body + "buffer_store_dword v0, v1, s[20:23], s24 offen", [np.zeros(256, "u1")]
        )

    assert store(256) is None
    assert store(0xFFFF_FFFF).rule == "memory-out-of-bounds"


def test_atomics_are_in_range_wholly_or_not_at_all():
    memory = np.arange(4, dtype="u8")
    inputs = {"s[8:11]": descriptor("gfx1100", 20), "v[0:1]": 100, "v2": np.arange(32, dtype="u4") * 8}
    text = BIND + "buffer_atomic_add_u64 v[0:1], v2, s[8:11], 0 offen glc"
    (found,) = run("gfx1100", [text], inputs, ["v[0:1]"], buffers={"s[4:5]": memory})
    assert (memory.tolist(), found["v[0:1]"][:4].tolist()) == ([100, 101, 2, 3], [0, 1, 0, 0])


# Component widths from X up, the number format, and the format's number on gfx9 (data, number) and gfx11.
FORMATS = [
    ((8, 8, 8, 8), "unorm", (10, 0), 42),
    ((8, 8), "snorm", (3, 1), 15),
    ((8,), "uscaled", (1, 2), 3),
    ((16, 16), "sscaled", (5, 3), 26),
    ((16,), "uint", (2, 4), 11),
    ((16, 16, 16, 16), "sint", (12, 5), 56),
    ((16, 16, 16, 16), "float", (12, 7), 57),
    ((10, 10, 10, 2), "unorm", (9, 0), 36),
    ((2, 10, 10, 10), "sint", (8, 5), 35),
    ((11, 11, 10), "float", (6, 7), 30),
    ((32, 32, 32), "float", (13, 7), 60),
    ((32, 32, 32, 32), "uint", (14, 4), 61),
    ((32,), "sint", (4, 5), 21),
]


def component(bits, width, kind):
    signed = bits - (bits >> width - 1 << width)
    if kind == "float":
        return np.uint32(bits).view("f4") if width == 32 else np.uint16(bits << max(15 - width, 0)).view("f2")
    return {
        "unorm": bits / (2**width - 1),
        "snorm": max(signed / max(2 ** (width - 1) - 1, 1), -1),
        "uscaled": float(bits),
        "sscaled": float(signed),
        "uint": bits,
        "sint": signed,
    }[kind]


def components(element, widths, kind):
    bits, starts = int.from_bytes(element, "little"), itertools.accumulate(widths, initial=0)
    values = [
        component(bits >> first & 2**width - 1, width, kind)
        for first, width in zip(starts, widths, strict=False)
    ]
    values += [0] * (4 - len(values))
    return np.array(values).astype("u4") if kind.endswith("int") else np.array(values, "f4").view("u4")


@pytest.mark.parametrize("target", ["gfx900", "gfx1100"])
def test_formats_load_and_store_back(target):
    lanes = as_target(target).default_wave_size
    source = random_bytes(3, len(FORMATS), lanes, 16)
    source[:, :, 1::2] &= 0xBB  # no NaNs
    source[9] &= 0xB7
    source[9, :, 1] &= 0xFB
    source[9, :, 2] &= 0xDF
    source[1][source[1] == 0x80] = 0x81  # -128 and -127 both mean -1
    copy = np.zeros_like(source)
    numbers = [new if lanes == 32 else old[0] << 3 | old[1] for _, _, old, new in FORMATS]
    inputs = {
        "s[8:11]": [descriptor(target, 1 << 20, format=number) for number in numbers],
        "v4": np.arange(len(FORMATS) * lanes, dtype="u4") * 16,
    }
    text = f"""{BIND}buffer_load_format_xyzw v[0:3], v4, s[8:11], 0 offen
        s_mov_b64 s[8:9], s[6:7]
        buffer_store_format_xyzw v[0:3], v4, s[8:11], 0 offen"""
    (found,) = run(target, [text], inputs, ["v[0:3]"], buffers={"s[4:5]": source, "s[6:7]": copy})
    for n, (widths, kind, _, _) in enumerate(FORMATS):
        expected = [components(bytes(element), widths, kind) for element in source[n]]
        np.testing.assert_array_equal(found["v[0:3]"][n * lanes :][:lanes], expected, f"{widths} {kind}")
        size = sum(widths) // 8
        np.testing.assert_array_equal(copy[n], source[n] * (np.arange(16) < size), f"{widths} {kind}")


def test_selects_typed_formats_and_elements_out_of_range():
    memory = np.array([[10, 20, 30, 255], [1, 2, 3, 4]], "u1")
    blue_one_zero_red = 6 | 1 << 3 | 0 << 6 | 4 << 9
    inputs = {"s[8:11]": descriptor("gfx1100", 7, format=46, selects=blue_one_zero_red), "v4": [0, 4]}
    where = "v[0:3], v4, s[8:11], 0"
    snippets = [
        f"{BIND}buffer_load_format_xyzw {where} offen",
        f"{BIND}tbuffer_load_format_xyzw {where} format:[BUF_FMT_8_8_8_8_SINT] offen",
    ]
    selected, typed = run("gfx1100", snippets, inputs, ["v[0:3]"], buffers={"s[4:5]": memory})
    assert selected["v[0:3]"].tolist() == [[30, 1, 0, 10], [0, 1, 0, 0]]
    assert typed["v[0:3]"].view("i4").tolist() == [[10, 20, 30, -1], [0, 0, 0, 0]]


@pytest.mark.parametrize(("target", "filler"), [("gfx1100", 0), ("gfx1201", 255)])
def test_stores_clamp_and_fill_missing_components(target, filler):
    memory = np.ones((2, 4), "u1")
    inputs = {"s[8:11]": descriptor(target, 8), "s12": 0, "v[0:3]": np.array([[2, -1, np.nan, 0.5]], "f4")}
    where = "off, s[8:11], s12 format:[BUF_FMT_8_8_8_8_UNORM]"
    text = (
        f"{BIND}tbuffer_store_format_xyzw v[0:3], {where}\ntbuffer_store_format_xy v[0:1], {where} offset:4"
    )
    run(target, [text], inputs, buffers={"s[4:5]": memory})
    assert memory.tolist() == [[255, 0, 0, 128], [255, 0, filler, filler]]


def test_d16_formats_truncate_and_pack():
    floats = np.array([1.0009, -2.5, 70000, 0, 0, 0], "f4")
    halves = np.array([1, -2.5, 65504], "f2").view("u2").tolist()
    inputs = {"s[8:11]": descriptor("gfx900", 24, format=13 << 3 | 7), "v[0:2]": -1}
    where = "off, s[8:11], 0"
    packed, high = run(
        "gfx900",
        [
            f"{BIND}buffer_load_format_d16_xyz v[0:1], {where}\n"
            f"buffer_store_format_d16_xyz v[0:1], {where} offset:12",
            f"{BIND}buffer_load_format_d16_hi_x v0, {where}",
        ],
        inputs,
        ["v[0:2]"],
        buffers={"s[4:5]": floats},
    )
    assert packed["v[0:2]"][0].view("u2").tolist() == [*halves, *[0xFFFF] * 3]
    assert high["v[0:2]"][0, 0] == halves[0] << 16 | 0xFFFF
    assert floats[3:].tolist() == [1, -2.5, 65504]
    text = f"{BIND}buffer_load_format_d16_xyz v[0:2], {where}"
    (unpacked,) = run("gfx803", [text], inputs, ["v[0:2]"], buffers={"s[4:5]": floats})
    assert unpacked["v[0:2]"][0].tolist() == halves
