"""Flags, locks and counters as OpenCL compiles them, and what only gfx1250 has."""

from pathlib import Path

import numpy as np
import pytest
from support.build import assemble_kernel, compile_text

import wavetank

SOURCE = Path(__file__).with_name("handovers.cl").read_text()
USE = "v_cmpx_eq_u32 0, v2"  # a load races only if its value is used


def load(target, *flags):
    return wavetank.Device(target, checks="all", threads=1).load(compile_text(SOURCE, ".cl", target, *flags))


def rules(kernel, grid=4, block=128, arrays=3, **options):
    try:
        found = kernel(grid, block, [np.zeros(512, "i4") for _ in range(arrays)], **options).findings
    except wavetank.KernelError as error:
        found = error.findings
    return {finding.rule for finding in found}


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
@pytest.mark.parametrize("name", ["drained", "lane_flags", "exchange_lock", "counter", "table"])
def test_twins(target, name):
    module = load(target)
    assert rules(module[f"{name}_sound"]) == set()
    assert "race-between-workgroups" in rules(module[f"{name}_faulty"])


@pytest.mark.parametrize("target", ["gfx900", "gfx1201"])
def test_atomic_loads_are_recognised_in_unoptimised_code(target):
    module = load(target, "-O0")
    assert rules(module["lds_flag"]) == rules(module["float_sum"]) == set()


def test_a_load_before_an_exchange_is_not_taken_for_an_atomic_one():
    assert "race-between-workgroups" in rules(load("gfx900", "-O0")["exchange_lock_faulty"])


def on_gfx1250(body, **options):
    return wavetank.Device("gfx1250", checks="all").load(assemble_kernel(body, "gfx1250", **options))["k"]


@pytest.mark.parametrize(("barrier", "expected"), [(-3, set()), (-1, {"race-between-workgroups"})])
def test_a_cluster_barrier_orders_its_workgroups(barrier, expected):
    body = f"""s_load_b64 s[2:3], s[0:1], 0
        s_and_b32 s4, ttmp6, 15\nv_lshlrev_b32 v0, 2, v0\nv_lshl_add_u32 v1, s4, 7, v0\ns_wait_kmcnt 0
        global_store_b32 v1, v0, s[2:3] scope:SCOPE_SE\ns_wait_storecnt 0
        s_barrier_signal {barrier}\ns_barrier_wait {barrier}
        global_inv scope:SCOPE_SE\nv_xor_b32 v1, 128, v1
        global_load_b32 v2, v1, s[2:3]\ns_wait_loadcnt 0\n{USE}"""
    assert rules(on_gfx1250(body), 2, 32, 1, cluster=2) == expected


@pytest.mark.parametrize(("left", "expected"), [(0, set()), (1, {"race-store-pending-at-barrier"})])
def test_a_multicast_load_must_land_before_the_barrier(left, expected):
    body = f"""s_load_b64 s[2:3], s[0:1], 0
        s_mov_b32 m0, 3\nv_lshlrev_b32 v0, 2, v0\ns_wait_kmcnt 0
        cluster_load_async_to_lds_b32 v0, v0, s[2:3]\ns_wait_asynccnt {left}
        s_barrier_signal -1\ns_barrier_wait -1\ns_wait_asynccnt 0
        v_xor_b32 v1, 128, v0\nds_load_b32 v2, v1\ns_wait_dscnt 0\n{USE}"""
    assert rules(on_gfx1250(body, lds=256), 2, 64, 1, cluster=2) == expected


@pytest.mark.parametrize(
    ("first", "partner", "expected"),
    [(1, 128, set()), (1, 256, {"race-missing-barrier"}), (27, 128, {"race-missing-barrier"})],
)
def test_a_named_barrier_orders_only_its_members(first, partner, expected):
    """A descriptor can ask for 28 of them, but those after the 16th do not exist."""
    body = f"""v_readfirstlane_b32 s4, v0\nv_lshlrev_b32 v0, 2, v0
        s_lshr_b32 s4, s4, 6\ns_add_co_u32 s4, s4, {first}\ns_or_b32 m0, s4, 2 << 16
        s_barrier_init m0\ns_barrier_join m0\ns_barrier_signal -1\ns_barrier_wait -1
        ds_store_b32 v0, v0\ns_wait_dscnt 0\ns_barrier_signal m0\ns_barrier_wait 1
        v_xor_b32 v1, {partner}, v0\nds_load_b32 v2, v1\ns_wait_dscnt 0\n{USE}"""
    assert rules(on_gfx1250(body, lds=512, named_barrier_count=7), 1, 128, 1) == expected
