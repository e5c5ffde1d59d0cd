"""Regions and memory pools, which are the same things under two names, and questions about them."""

from ctypes import c_bool, c_uint32, c_uint64

from wavetank.runtime.call import Call
from wavetank.runtime.hsa.address_space import Pool
from wavetank.runtime.hsa.attributes import AgentPoolInfo, AmdRegionInfo, PoolInfo, RegionInfo
from wavetank.runtime.hsa.base import CPU, Answers, answer, api, look_up, visit
from wavetank.runtime.hsa.enums import Code, LinkType, PoolAccess, PoolFlag, PoolLocation, Segment
from wavetank.runtime.hsa.state import Runtime, runtime
from wavetank.runtime.hsa.structs import hsa_amd_memory_pool_link_info_t
from wavetank.runtime.linux import PAGE
from wavetank.runtime.table import Int, Ptr

_LDS = PoolFlag(0)
_GPU_POOLS = (PoolFlag.COARSE_GRAINED, PoolFlag.FINE_GRAINED, _LDS)
_CPU_POOLS = (PoolFlag.FINE_GRAINED, PoolFlag.FINE_GRAINED | PoolFlag.KERNARG, PoolFlag.COARSE_GRAINED)
_PCIE = hsa_amd_memory_pool_link_info_t(
    atomic_support_32bit=True,
    atomic_support_64bit=True,
    coherent_support=True,
    link_type=LinkType.PCIE,
    numa_distance=20,
)


def _pools(state: Runtime, agent: int) -> list[Pool]:
    kinds = _GPU_POOLS if state.agent(agent) else _CPU_POOLS
    return [Pool(agent, flags) for flags in kinds]


def pool_of(call: Call, handle: int, otherwise: Code = Code.INVALID_MEMORY_POOL) -> Pool:
    state = runtime(call)
    known = {pool.handle: pool for agent in (CPU, *state.devices) for pool in _pools(state, agent)}
    return look_up(known, handle, otherwise)


@api.function()
def hsa_agent_iterate_regions(call: Call, agent: Ptr, callback: Ptr, data: Ptr) -> int:
    """A GPU's regions include the host's, and leave out its own fine-grained pool."""
    state = runtime(call)
    regions = _pools(state, CPU)
    if agent != CPU:
        regions = [pool for pool in _pools(state, agent) if pool.flags != PoolFlag.FINE_GRAINED] + regions
    return visit(call, callback, [pool.handle for pool in regions], data)


@api.function()
def hsa_amd_agent_iterate_memory_pools(call: Call, agent: Ptr, callback: Ptr, data: Ptr) -> int:
    return visit(call, callback, [pool.handle for pool in _pools(runtime(call), agent)], data)


def _shared_answers(call: Call, pool: Pool) -> Answers:
    """What regions and pools both answer."""
    size = (
        call.session.settings.capacity if pool.allocates else runtime(call).devices[pool.agent].model.max_lds
    )
    granule = c_uint64(PAGE if pool.allocates else 0)
    return {
        RegionInfo.SEGMENT: c_uint32(Segment.GLOBAL if pool.allocates else Segment.GROUP),
        RegionInfo.GLOBAL_FLAGS: c_uint32(pool.flags),
        RegionInfo.SIZE: c_uint64(size),
        RegionInfo.ALLOC_MAX_SIZE: c_uint64(size if pool.allocates else 0),
        RegionInfo.RUNTIME_ALLOC_ALLOWED: c_bool(pool.allocates),
        RegionInfo.RUNTIME_ALLOC_GRANULE: granule,
        RegionInfo.RUNTIME_ALLOC_ALIGNMENT: granule,
    }


@api.function()
def hsa_region_get_info(call: Call, region: Ptr, attribute: Int, out: Ptr) -> None:
    pool = pool_of(call, region, Code.INVALID_REGION)
    own: Answers = {
        AmdRegionInfo.HOST_ACCESSIBLE: c_bool(pool.agent == CPU),
        AmdRegionInfo.BASE: c_uint64(0),
        AmdRegionInfo.BUS_WIDTH: c_uint32(0),
        AmdRegionInfo.MAX_CLOCK_FREQUENCY: c_uint32(0),
    }
    answer(call, _shared_answers(call, pool) | own, attribute, out)


@api.function()
def hsa_amd_memory_pool_get_info(call: Call, handle: Ptr, attribute: Int, out: Ptr) -> None:
    pool = pool_of(call, handle)
    shared = _shared_answers(call, pool)
    own: Answers = {
        PoolInfo.ACCESSIBLE_BY_ALL: c_bool(pool.agent == CPU),
        PoolInfo.ALLOC_MAX_SIZE: shared[RegionInfo.ALLOC_MAX_SIZE],
        PoolInfo.LOCATION: c_uint32(PoolLocation.CPU if pool.agent == CPU else PoolLocation.GPU),
        PoolInfo.RUNTIME_ALLOC_REC_GRANULE: shared[RegionInfo.RUNTIME_ALLOC_GRANULE],
    }
    answer(call, shared | own, attribute, out)


@api.function()
def hsa_amd_agent_memory_pool_get_info(call: Call, agent: Ptr, handle: Ptr, attribute: Int, out: Ptr) -> None:
    runtime(call).agent(agent)
    pool = pool_of(call, handle)
    links = []
    if agent == pool.agent:
        access = PoolAccess.ALLOWED_BY_DEFAULT
    elif pool.allocates:
        access = PoolAccess.DISALLOWED_BY_DEFAULT
        links.append(_PCIE)
    else:
        access = PoolAccess.NEVER_ALLOWED
    answers: Answers = {
        AgentPoolInfo.ACCESS: c_uint32(access),
        AgentPoolInfo.NUM_LINK_HOPS: c_uint32(len(links)),
        AgentPoolInfo.LINK_INFO: b"".join(map(bytes, links)),
    }
    answer(call, answers, attribute, out)
