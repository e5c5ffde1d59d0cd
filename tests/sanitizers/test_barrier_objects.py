"""What a barrier object in LDS orders on gfx1250, and what it does not."""

import numpy as np
import pytest
from support.build import assemble_kernel
from support.sanitized import rules
from support.tools import need_module

import wavetank

FULL, OTHER = 256, 264  # two objects; the data is in the 128 bytes from offset 0
RACES = {"race-missing-barrier", "race-store-pending-at-barrier"}

STORE = "ds_store_b32 v0, v0"
COPY = "global_load_async_to_lds_b32 v0, v0, s[2:3]"
COPY_OUT = "global_store_async_from_lds_b32 v0, v0, s[2:3]"
READ = "ds_load_b32 v2, v0\ns_wait_dscnt 0\nglobal_store_b32 v0, v2, s[2:3] offset:256"
BARRIER = "s_barrier_signal -1\ns_barrier_wait -1"


def arrive(place=FULL):
    return f"ds_atomic_barrier_arrive_rtn_b64 v[6:7], v1, v[4:5] offset:{place}\ns_wait_dscnt 0"


def arrive_async(place=FULL):
    return f"ds_atomic_async_barrier_arrive_b64 v1 offset:{place}"


def wait(place=FULL, parity=0):
    return f"""1: s_sleep 1
        ds_load_b32 v3, v1 offset:{place}
        s_wait_dscnt 0
        v_bfe_u32 v3, v3, 29, 1
        v_cmp_eq_u32 vcc_lo, {parity}, v3
        s_cbranch_vccnz 1b"""


def tensor_copy(place=FULL):
    """One row of 32 dwords. Its one arrival stands with 31 from the wave's other lanes."""
    group0 = ["1", "0", "s2", "s3"]
    group1 = [2 << 16 | 1 << 18, place >> 3 | 32 << 16, 1 << 16, 32 << 16, 1, 32, 0, 0]
    moves = [f"s_mov_b32 s{12 + n}, {word}" for n, word in enumerate([*group0, *group1])]
    others = ["s_mov_b32 exec_lo, -2", arrive(place), "s_mov_b32 exec_lo, -1"]
    return "\n".join([*moves, "tensor_load_to_lds s[12:15], s[16:23]", *others])


def run(first, second, arrivals=32):
    """Gives the rules that two waves break, each with its own steps."""
    body = "\n".join(
        [
            "s_load_b64 s[2:3], s[0:1], 0\nv_readfirstlane_b32 s4, v0\ns_wait_kmcnt 0",
            "v_and_b32 v0, 31, v0\nv_lshlrev_b32 v0, 2, v0\nv_mov_b32 v1, 0",
            f"v_mov_b32 v4, {arrivals - 1}\nv_mov_b32 v5, v4\nds_store_b32 v0, v1",
            f"ds_store_b64 v1, v[4:5] offset:{FULL}\nds_store_b64 v1, v[4:5] offset:{OTHER}",
            f"s_wait_dscnt 0\n{BARRIER}\nv_mov_b32 v4, 1\nv_mov_b32 v5, 0",
            "s_cmp_eq_u32 s4, 0\ns_cbranch_scc0 second",
            *first,
            "s_endpgm\nsecond:",
            *second,
        ]
    )
    kernel = wavetank.Device("gfx1250", checks="all").load(assemble_kernel(body, "gfx1250", lds=512))["k"]
    return {rule for rule in rules(kernel, 1, 64, [np.arange(128, dtype="i4")]) if rule.startswith("race-")}


SOUND = {
    "store": ([STORE, arrive()], [wait(), READ]),
    "copy": ([COPY, arrive_async()], [wait(), READ]),
    "copy that is waited for": ([COPY, "s_wait_asynccnt 0", arrive()], [wait(), READ]),
    "copy across a barrier": ([COPY, arrive_async(), BARRIER], [BARRIER, wait(), READ]),
    "passed on by a barrier": ([COPY, arrive_async(), wait(), BARRIER], [BARRIER, READ]),
    "tensor copy": ([tensor_copy()], [wait(), READ]),
    "copy out": ([COPY_OUT, "s_wait_asynccnt 0", arrive()], [wait(), STORE]),
    "pipeline": (
        [COPY, arrive_async(), wait(OTHER), COPY, arrive_async()],
        [wait(), READ, arrive(OTHER), wait(parity=1), READ],
    ),
}
FAULTY = {
    "store after the arrival": ([arrive(), STORE], [wait(), READ]),
    "copy after the arrival": ([arrive_async(), COPY], [wait(), READ]),
    "an arrival that passes the copy": ([COPY, arrive(), BARRIER], [wait(), READ, BARRIER]),
    "nobody waits": ([COPY, arrive_async(), BARRIER, BARRIER], [BARRIER, READ, BARRIER]),
    "another object": ([arrive(OTHER), STORE, arrive()], [wait(OTHER), READ]),
    "wrong phase": ([STORE, arrive(), arrive(), STORE], [wait(parity=1), READ]),
    "tensor copy for another object": ([arrive(), tensor_copy(OTHER)], [wait(), READ]),
    "copy out in flight": ([COPY_OUT, arrive(), BARRIER], [wait(), STORE, BARRIER]),
    "refilled too soon": ([COPY, arrive_async(), COPY], [wait(), READ]),
}


@pytest.mark.parametrize("name", SOUND)
def test_sound(name):
    producer, consumer = SOUND[name]
    assert run(producer, consumer) == run(consumer, producer) == set()


@pytest.mark.parametrize("name", FAULTY)
def test_faulty(name):
    producer, consumer = FAULTY[name]
    assert run(producer, consumer) & RACES
    assert run(consumer, producer) & RACES


def test_an_incomplete_phase_orders_nothing():
    assert run([STORE, arrive()], [wait(parity=1), READ], arrivals=64) == {"race-missing-barrier"}


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_waves_with_different_jobs_in_gluon():
    need_module("triton")
    source, target = np.arange(6 * 512, dtype="i4"), np.zeros(6 * 512, "i4")
    with wavetank.triton.activate("gfx1250", checks="all"):
        need_module("support.gluon_kernels").pipeline[(1,)](source, target, 6)
    np.testing.assert_array_equal(target, source)
