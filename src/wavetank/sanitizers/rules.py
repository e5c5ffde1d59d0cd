"""The rules that only `checks="all"` looks for."""

from dataclasses import replace

from wavetank.findings import Example, Rule


def _hip(body: str, run: str, target: str = "gfx942") -> Example:
    code = f"__global__ void k(int *data, int *flag) {{\n{body}\n}}"
    launch = f'data, flag = np.zeros(256, "i4"), np.zeros(1, "i4")\n{run}'
    return Example(code, target, "hip", run=launch, checks="all")


def _assembly(code: str, target: str, block: int = 128) -> Example:
    return Example(code, target, lds=512, run=f'k(1, {block}, [np.zeros(128, "i4")])', checks="all")


_WRONG_AT_TIMES = "wrong results now and then, depending on timing"
_ONE_GROUP, _TWO_GROUPS = "k(1, 128, [data, flag])", "k(2, 1, [data, flag])"
_SWAP = """  __shared__ int tile[128];
  tile[threadIdx.x] = threadIdx.x;{}
  data[threadIdx.x] = tile[127 - threadIdx.x];"""
_PENDING = """
    v_lshlrev_b32 v0, 2, v0
    ds_write_b32 v0, v0{}
    s_barrier
    v_xor_b32 v0, 256, v0
    ds_read_b32 v1, v0
    s_load_dwordx2 s[2:3], s[0:1], 0
    s_waitcnt lgkmcnt(0)
    global_store_dword v0, v1, s[2:3]"""
_MESSAGE = """  if (blockIdx.x == 0) {{
    data[0] = 42;
    {}__hip_atomic_store(flag, 1, __ATOMIC_{}, __HIP_MEMORY_SCOPE_AGENT);
  }} else {{
    while (!__hip_atomic_load(flag, __ATOMIC_{}, __HIP_MEMORY_SCOPE_AGENT)) {{}}
    data[1] = data[threadIdx.x];
  }}"""
_SOUND_MESSAGE = _hip(_MESSAGE.format("", "RELEASE", "ACQUIRE"), _TWO_GROUPS)
_STREAMS = """first, second = gpu.stream(), gpu.stream()
k(1, 1, [data, flag], stream=first)
{}k(1, 1, [data, flag], stream=second)
gpu.synchronize()"""

MISSING_BARRIER = Rule(
    id="race-missing-barrier",
    severity="error",
    summary="Two waves of a workgroup use the same bytes with no barrier between",
    explanation="Waves run in any order. If one writes what another reads or writes, a barrier must come "
    "between the two: before a read, and again before the next overwrite.",
    hardware=_WRONG_AT_TIMES,
    faulty=_hip(_SWAP.format(""), _ONE_GROUP),
    sound=_hip(_SWAP.format("\n  __syncthreads();"), _ONE_GROUP),
)
PENDING_AT_BARRIER = Rule(
    id="race-store-pending-at-barrier",
    severity="error",
    summary="A store was still in flight at the barrier that should have ordered it",
    explanation="A barrier waits for waves, not for their memory operations. An LDS store, an atomic or a "
    "load to LDS needs a wait before it. So does a global store, where a workgroup has more than one path to "
    "memory.",
    hardware=_WRONG_AT_TIMES,
    faulty=_assembly(_PENDING.format(""), "gfx942"),
    sound=_assembly(_PENDING.format("\n    s_waitcnt lgkmcnt(0)"), "gfx942"),
)
BETWEEN_GROUPS = Rule(
    id="race-between-workgroups",
    severity="error",
    summary="Two workgroups use the same bytes with nothing to order them",
    explanation="Barriers do not reach across workgroups. One must finish its accesses and then raise a flag "
    "(a release), and the other must see that flag before it starts its own (an acquire).",
    hardware=_WRONG_AT_TIMES,
    faulty=_hip(_MESSAGE.format("", "RELAXED", "ACQUIRE"), _TWO_GROUPS),
    sound=_SOUND_MESSAGE,
)
NOT_INVALIDATED = Rule(
    id="race-cache-not-invalidated",
    severity="error",
    summary="A workgroup read another's data without invalidating its cache",
    explanation="After it has seen the flag, a reader must drop what its cache holds, as an acquire does, or "
    "read the data with loads that pass the cache by.",
    hardware="old data now and then, when the line happens to be cached",
    faulty=_hip(_MESSAGE.format("", "RELEASE", "RELAXED"), _TWO_GROUPS),
    sound=_SOUND_MESSAGE,
)
NOT_WRITTEN_BACK = Rule(
    id="race-cache-not-written-back",
    severity="error",
    summary="A workgroup raised a flag without writing its data back from the cache",
    explanation="On gfx942, gfx950 and gfx1250 a finished store may still be in a cache that other "
    "workgroups do not share. A release at device scope writes it back.",
    hardware="old data now and then, when the reader runs on another die",
    faulty=_hip(
        _MESSAGE.format('asm volatile("s_waitcnt vmcnt(0)" ::: "memory");\n    ', "RELAXED", "ACQUIRE"),
        _TWO_GROUPS,
    ),
    sound=_SOUND_MESSAGE,
)
BETWEEN_STREAMS = Rule(
    id="race-between-streams",
    severity="error",
    summary="Kernels on two streams use the same bytes with nothing to order them",
    explanation="Only an event, or the host waiting in between, orders the launches of different streams. "
    "Sharing a hardware queue does not, since the runtime may assign queues differently.",
    hardware=_WRONG_AT_TIMES,
    faulty=_hip("  data[0] += 1;", _STREAMS.format("")),
    sound=_hip("  data[0] += 1;", _STREAMS.format("second.wait(first.record())\n")),
)
SAME_VALUE = Rule(
    id="race-same-value",
    severity="warning",
    summary="Unordered waves write the same value to the same bytes of global memory",
    explanation="Whichever comes last, the result is the same, as long as the values stay equal.",
    faulty=_hip("  *flag = 1;", _ONE_GROUP),
    sound=_hip("  if (threadIdx.x == 0) *flag = 1;", _ONE_GROUP),
)
_EVERY_RULE = {"select": "all"}
_BROADCAST = """  __shared__ int word;
  {}word = *flag;
  __syncthreads();
  data[threadIdx.x] = word;"""
SAME_VALUE_IN_LDS = Rule(
    id="race-same-value-in-lds",
    severity="warning",
    summary="Unordered waves write the same value to the same bytes of LDS",
    explanation="The result is the same whichever comes last. Compilers do this on purpose: Triton does "
    "wherever several waves hold the same part of a tensor.",
    opt_in=True,
    faulty=replace(_hip(_BROADCAST.format(""), _ONE_GROUP), options=_EVERY_RULE),
    sound=replace(_hip(_BROADCAST.format("if (threadIdx.x == 0) "), _ONE_GROUP), options=_EVERY_RULE),
)

_UNSET = """  __shared__ int tile[64];
  if (threadIdx.x < {}) tile[threadIdx.x] = flag[0];
  __syncthreads();
  {}"""


def _unset(id: str, summary: str, use: str) -> Rule:
    return Rule(
        id=id,
        severity="error",
        summary=summary,
        explanation="Registers, LDS, scratch and fresh device memory hold whatever was there before. "
        "Undefined bits are followed through copies and arithmetic. Merely copying them, as spills and "
        "struct padding do, is no fault.",
        hardware="results that change from run to run, or with the kernel that ran before",
        faulty=_hip(_UNSET.format(63, use), "k(1, 64, [data, flag])"),
        sound=_hip(_UNSET.format(64, use), "k(1, 64, [data, flag])"),
    )


UNSET_BRANCH = _unset(
    "uninit-branch",
    "An uninitialised value decides a branch",
    "if (tile[threadIdx.x]) data[threadIdx.x] = 1;",
)
UNSET_ADDRESS = _unset(
    "uninit-address", "An uninitialised value decides an address", "data[tile[threadIdx.x] & 255] = 1;"
)
UNSET_STORE = _unset(
    "uninit-stored",
    "A result that depends on an uninitialised value is stored to global memory",
    "data[threadIdx.x] = tile[threadIdx.x];",
)

_ROW = "__global__ void k(char *table, unsigned row, unsigned width) {{ table[({})row * width] = 1; }}"
_SPARSE = "k(1, 1, [gpu.alloc(5 << 30), 70_000, 65_536])"
WRAPPED = Rule(
    id="memory-offset-wrapped",
    severity="warning",
    summary="An offset into a buffer beyond 4 GiB wrapped at 32 bits",
    explanation="A product or sum did not fit in 32 bits, and what was left of it is still inside the "
    "buffer, so nothing faults and the wrong element is used.",
    hardware="wrong results for large inputs only",
    faulty=Example(_ROW.format("unsigned"), language="hip", run=_SPARSE, checks="all"),
    sound=Example(_ROW.format("size_t"), language="hip", run=_SPARSE, checks="all"),
)

_FORK = """
    v_cmp_gt_u32 vcc, 64, v0
    s_cbranch_vccz other
    s_barrier
    s_endpgm
    other: s_barrier"""
DIFFERENT_BARRIERS = Rule(
    id="barrier-at-different-places",
    severity="warning",
    summary="Waves meet at different barrier instructions",
    explanation="Hardware only counts arrivals, so this works, and kernels whose waves have different jobs "
    "mean it. Otherwise a barrier is in divergent code, and the waves are no longer in step.",
    faulty=_assembly(_FORK, "gfx942"),
    sound=_assembly("s_barrier", "gfx942"),
)
_SPLIT = "s_barrier_signal -1\ns_barrier_wait -1"
NOT_SIGNALLED = Rule(
    id="barrier-wait-without-signal",
    severity="error",
    summary="A wave waits for the workgroup's barrier without having signalled it",
    explanation="The barrier completes only when every wave has signalled, the waiting one included.",
    hardware="the kernel never finishes",
    faulty=_assembly("s_barrier_wait -1", "gfx1201"),
    sound=_assembly(_SPLIT, "gfx1201"),
)
SIGNALLED_TWICE = Rule(
    id="barrier-signalled-twice",
    severity="error",
    summary="A wave signals the workgroup's barrier again without waiting for it",
    explanation="The barrier counts signals, not waves, so it can complete before another wave has arrived.",
    hardware=_WRONG_AT_TIMES,
    faulty=_assembly(f"s_barrier_signal -1\n{_SPLIT}", "gfx1201"),
    sound=_assembly(f"{_SPLIT}\n{_SPLIT}", "gfx1201"),
)
