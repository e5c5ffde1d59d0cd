"""Waits that can never end."""

from wavetank.findings import Example, Rule

_HANG = "the kernel never finishes"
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

DEADLOCK_SIGNAL_NEVER_SET = Rule(
    id="deadlock-signal-never-set",
    severity="error",
    summary="The program waits for an HSA signal that nothing can change",
    explanation="Every thread waits with no time limit, and no queue has a packet that can start. Usually a "
    "doorbell was not rung, a header was not written, a signal began at the wrong value, or a barrier packet "
    "depends on later work.",
    hardware="a hang",
)
DEADLOCK_GROUPS_NOT_RESIDENT = Rule(
    id="deadlock-groups-not-resident",
    severity="error",
    summary="Workgroups wait for others that cannot start until they finish",
    explanation="A workgroup keeps its registers and LDS until it ends, so a barrier across the grid works "
    "only if the whole grid fits on the device at once.",
    hardware=_HANG,
    faulty=Example(_GRID_BARRIER, target="gfx1036", language="cl", run='k(100, 1, [np.zeros(1, "i4")])'),
    sound=Example(_GRID_BARRIER, target="gfx1036", language="cl", run='k(10, 1, [np.zeros(1, "i4")])'),
)
DEADLOCK_QUEUED_BEHIND = Rule(
    id="deadlock-queued-behind",
    severity="error",
    summary="Kernels wait for others that are queued behind them",
    explanation="Streams share a few hardware queues, and a queue starts a kernel only when the one before "
    "it has finished. Kernels on different streams are therefore not sure to run at the same time.",
    hardware=_HANG,
    faulty=Example(
        _WAIT_OR_SET,
        language="cl",
        run=_ON_STREAMS.format(second=4),
    ),
    sound=Example(
        _WAIT_OR_SET,
        language="cl",
        run=_ON_STREAMS.format(second=1),
    ),
)
DEADLOCK_LOCK_INSIDE_WAVE = Rule(
    id="deadlock-lock-inside-wave",
    severity="error",
    summary="Lanes spin on a lock that a lane of the same wave holds",
    explanation="A wave has one program counter. The lane that wins a lock is masked off until the other "
    "lanes leave the loop, which they never do.",
    hardware=_HANG,
    faulty=Example(_LOCKED, language="cl", run='k(1, 2, [np.zeros(1, "i4")])'),
    sound=Example(_LOCKED, language="cl", run='k(2, 1, [np.zeros(1, "i4")])'),
)
DEADLOCK_BARRIER = Rule(
    id="deadlock-barrier",
    severity="error",
    summary="Waves wait at a barrier that cannot complete",
    explanation="A barrier completes when all of its members have signalled it or ended. A wave that waits "
    "without signalling, or a named barrier with too high a member count, stops that.",
    hardware=_HANG,
    faulty=Example("s_barrier_wait -1", target="gfx1200", run="k(1, 64, [None])"),
    sound=Example("s_barrier_signal -1\ns_barrier_wait -1", target="gfx1200", run="k(1, 64, [None])"),
)
DEADLOCK_ENDLESS_WAIT = Rule(
    id="deadlock-endless-wait",
    severity="error",
    summary="Every wave spins, and nothing is left to change what it reads",
    explanation="All registers and memory came back to an earlier state while the host was waiting for the "
    "device, so the waves would repeat for ever.",
    hardware=_HANG,
    faulty=Example(_WAIT_OR_SET, language="cl", run='k(1, 1, [np.zeros(1, "i4"), 0])'),
    sound=Example(_WAIT_OR_SET, language="cl", run='k(1, 1, [np.zeros(1, "i4"), 1])'),
)
DEADLOCK_NO_PROGRESS = Rule(
    id="deadlock-no-progress",
    severity="warning",
    summary="Every wave has been polling for seconds",
    explanation="This is not provably a deadlock: the waves count or read a clock, so their state never "
    "repeats, or another host thread is running and may yet end the wait. It comes after three seconds, or "
    "a minute if the host may act. `max_instructions` stops such a kernel.",
)
DEADLOCK_INSTRUCTION_BUDGET = Rule(
    id="deadlock-instruction-budget",
    severity="error",
    summary="A dispatch ran more instructions than `max_instructions` allows",
    explanation="The budget is off by default. It stops loops that never end but never repeat their state.",
    faulty=Example(
        "again:\ns_add_u32 s2, s2, 2\ns_cmp_eq_u32 s2, 9\ns_cbranch_scc0 again",
        run="k(1, 64, [None])",
        options={"max_instructions": 100000},
    ),
    sound=Example(
        "again:\ns_add_u32 s2, s2, 2\ns_cmp_eq_u32 s2, 10\ns_cbranch_scc0 again",
        run="k(1, 64, [None])",
        options={"max_instructions": 100000},
    ),
)
