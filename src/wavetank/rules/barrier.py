"""Barriers that waves do not pass together."""

from wavetank.findings import Rule
from wavetank.rules.common import HANG, WRONG_AT_TIMES, sanitized_assembly

_FORK = """
    v_cmp_gt_u32 vcc, 64, v0
    s_cbranch_vccz other
    s_barrier
    s_endpgm
    other: s_barrier"""
_SPLIT = "s_barrier_signal -1\ns_barrier_wait -1"

BARRIER_AT_DIFFERENT_PLACES = Rule(
    id="barrier-at-different-places",
    severity="warning",
    summary="Waves meet at different barrier instructions",
    explanation="Hardware only counts arrivals, so this works, and kernels that give their waves different "
    "jobs do it on purpose. Otherwise a barrier is in divergent code, and the waves are no longer in step.",
    faulty=sanitized_assembly(_FORK, "gfx942"),
    sound=sanitized_assembly("s_barrier", "gfx942"),
)
BARRIER_WAIT_WITHOUT_SIGNAL = Rule(
    id="barrier-wait-without-signal",
    severity="error",
    summary="A wave waits for the workgroup's barrier without having signalled it",
    explanation="The barrier completes only when every wave has signalled, the waiting one included.",
    hardware=HANG,
    faulty=sanitized_assembly("s_barrier_wait -1", "gfx1201"),
    sound=sanitized_assembly(_SPLIT, "gfx1201"),
)
BARRIER_SIGNALLED_TWICE = Rule(
    id="barrier-signalled-twice",
    severity="error",
    summary="A wave signals the workgroup's barrier again without waiting for it",
    explanation="The barrier counts signals, not waves, so it can complete before another wave has arrived.",
    hardware=WRONG_AT_TIMES,
    faulty=sanitized_assembly(f"s_barrier_signal -1\n{_SPLIT}", "gfx1201"),
    sound=sanitized_assembly(f"{_SPLIT}\n{_SPLIT}", "gfx1201"),
)
