"""Scratch per queue. The expected sizes are worked from ROCr's formulas."""

import pytest
from support.build import assemble_kernel, compile_text

from wavetank import devices, fit
from wavetank.devices import Resources

KiB, MiB = 1 << 10, 1 << 20

# Unoptimised, the call through a pointer stays, and the kernel needs a dynamic stack.
WAIT_FOR_ALL = """
__device__ int arrived(int *count) { return atomicAdd(count, 0); }
extern "C" __global__ void k(int *count, int all) {
  int (*poll)(int *) = arrived;
  if (threadIdx.x == 0) {
    atomicAdd(count, 1);
    while (poll(count) < all) {}
  }
}"""


@pytest.mark.parametrize(("product", "whole"), [("mi210", 208 * MiB), ("mi250x", 224 * MiB)])
def test_nine_streams_differ_in_scratch_and_not_in_residency(product, whole):
    reported = assemble_kernel("", "gfx90a", next_free_vgpr=43, scratch=16, uses_dynamic_stack=1)
    slow, fast = (compile_text(WAIT_FOR_ALL, ".hip", "gfx90a", level) for level in ("-O0", "-O2"))
    fits = [fit(code, "k", block=64, device=product) for code in (reported, slow, fast)]
    # Even one compute unit holds all nine waves.
    assert all(found.groups_per_site >= 9 for found in fits)
    *unoptimised, optimised = (devices.queue_scratch(found.device, found.resources, 1, 64) for found in fits)
    for scratch in unoptimised:
        assert (scratch.per_item, scratch.device_size, scratch.use_once) == (1024, whole, True)
        assert scratch.size == 8 * 64 * KiB  # one wave for each of eight shader engines
    assert (optimised.size, optimised.use_once) == (0, False)


def test_small_scratch_is_kept_until_the_queues_hold_an_eighth_of_the_pool():
    scratch = devices.queue_scratch(devices.model("mi210"), Resources(scratch=500), 1, 64)
    assert (scratch.per_item, scratch.size) == (512, 104 * MiB)
    assert (scratch.use_once, scratch.queues_keeping) == (False, 4)


def test_firmware_that_reclaims_scratch_lets_queues_keep_more():
    scratch = devices.queue_scratch(devices.model("mi300x"), Resources(dynamic_stack=True), 1, 64)
    assert (scratch.size, scratch.use_once, scratch.queues_keeping) == (320 * 32 * 64 * KiB, False, None)


def test_rdna_fills_an_engine_with_256_work_items_before_the_next():
    kernel = Resources(wave_size=32, scratch=4092)
    scratch = devices.queue_scratch(devices.model("rx7900xtx"), kernel, 1, 32)
    assert (scratch.per_item, scratch.use_once, scratch.size) == (4096, True, 6 * 8 * 32 * 4096)
    assert devices.queue_scratch(devices.model("rx7900xtx"), kernel, 10_000, 32).size == scratch.device_size
