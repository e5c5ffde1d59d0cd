"""Waits that can never end."""

from wavetank.findings import Example, Rule
from wavetank.rules.common import HANG, ONE_WAVE, by_code, by_launch

_GRID_BARRIER = """
    __kernel void k(__global atomic_int *arrived) {
      atomic_fetch_add(arrived, 1);
      while (atomic_load(arrived) < get_num_groups(0));
    }
"""
_ON_STREAMS = """streams = [gpu.stream() for _ in range(5)]
flag = np.zeros(1, "i4")
k(1, 1, [flag, 0], stream=streams[0])
k(1, 1, [flag, 1], stream=streams[{second}])
gpu.synchronize()"""
_WAIT_OR_SET = """
    __kernel void k(__global atomic_int *flag, int set) {
      if (set) atomic_store(flag, 1);
      while (!atomic_load(flag));
    }
"""
_LOCKED = """
    __kernel void k(__global atomic_int *lock) {
      while (atomic_exchange(lock, 1));
      atomic_store(lock, 0);
    }
"""

DEADLOCK_ENDLESS_WAIT = Rule(
    id="deadlock-endless-wait",
    severity="error",
    summary="Every wave spins, and nothing is left to change what it reads",
    explanation="All registers and memory came back to an earlier state while the host was waiting for the "
    "device, so the waves would repeat for ever.",
    hardware=HANG,
    **by_launch(
        _WAIT_OR_SET,
        faulty='k(1, 1, [np.zeros(1, "i4"), 0])',
        sound='k(1, 1, [np.zeros(1, "i4"), 1])',
        language="cl",
    ),
)
DEADLOCK_BARRIER = Rule(
    id="deadlock-barrier",
    severity="error",
    summary="Waves wait at a barrier that cannot complete",
    explanation="A barrier completes when all of its members have signalled it or ended. A wave that waits "
    "without signalling, or a named barrier with too high a member count, stops that.",
    hardware=HANG,
    faulty=Example("s_barrier_wait -1", target="gfx1200", run=ONE_WAVE),
    sound=Example("s_barrier_signal -1\ns_barrier_wait -1", target="gfx1200", run=ONE_WAVE),
)
DEADLOCK_LOCK_INSIDE_WAVE = Rule(
    id="deadlock-lock-inside-wave",
    severity="error",
    summary="Lanes spin on a lock that a lane of the same wave holds",
    explanation="A wave has one program counter. The lane that wins a lock is masked off until the other "
    "lanes leave the loop, which they never do.",
    hardware=HANG,
    **by_launch(
        _LOCKED, faulty='k(1, 2, [np.zeros(1, "i4")])', sound='k(2, 1, [np.zeros(1, "i4")])', language="cl"
    ),
)
DEADLOCK_GROUPS_NOT_RESIDENT = Rule(
    id="deadlock-groups-not-resident",
    severity="error",
    summary="Workgroups wait for others that cannot start until they finish",
    explanation="A workgroup keeps its registers and LDS until it ends, so a barrier across the grid works "
    "only if the whole grid fits on the device at once.",
    hardware=HANG,
    **by_launch(
        _GRID_BARRIER,
        faulty='k(100, 1, [np.zeros(1, "i4")])',
        sound='k(10, 1, [np.zeros(1, "i4")])',
        target="gfx1036",
        language="cl",
    ),
)
DEADLOCK_QUEUED_BEHIND = Rule(
    id="deadlock-queued-behind",
    severity="error",
    summary="Kernels wait for others that are queued behind them",
    explanation="Streams share a few hardware queues, and a queue starts a kernel only when the one before "
    "it has finished. Kernels on different streams are therefore not sure to run at the same time.",
    hardware=HANG,
    **by_launch(
        _WAIT_OR_SET, faulty=_ON_STREAMS.format(second=4), sound=_ON_STREAMS.format(second=1), language="cl"
    ),
)
DEADLOCK_SIGNAL_NEVER_SET = Rule(
    id="deadlock-signal-never-set",
    severity="error",
    summary="The program waits for an HSA signal that nothing can change",
    explanation="Every thread waits with no time limit, and no queue has a packet that can start. Usually a "
    "doorbell was not rung, a header was not written, a signal began at the wrong value, or a barrier packet "
    "depends on later work.",
    hardware="a hang",
)
DEADLOCK_NO_PROGRESS = Rule(
    id="deadlock-no-progress",
    severity="warning",
    summary="Every wave has been polling for seconds",
    explanation="This may not be a deadlock. Either the waves count or read a clock, so that their state "
    "never repeats, or a host thread is still running and may end the wait. The warning comes after three "
    "seconds, or after a minute if a host thread is running. `max_instructions` stops such a kernel.",
)
DEADLOCK_INSTRUCTION_BUDGET = Rule(
    id="deadlock-instruction-budget",
    severity="error",
    summary="A dispatch ran more instructions than `max_instructions` allows",
    explanation="The budget is off by default. It stops loops that run for ever without repeating their "
    "state, such as one with a counter.",
    **by_code(
        "again:\ns_add_u32 s2, s2, 2\ns_cmp_eq_u32 s2, {}\ns_cbranch_scc0 again",
        faulty="9",
        sound="10",
        run=ONE_WAVE,
        options={"max_instructions": 100000},
    ),
)
