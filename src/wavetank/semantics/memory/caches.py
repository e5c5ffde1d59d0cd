"""Cache control and prefetches. There are no caches here, so these at most order a wave's accesses."""

from wavetank.semantics.access import Fence
from wavetank.semantics.execution import Execution
from wavetank.semantics.registry import defines

_DEVICE_SCOPE = 2


@defines("buffer_gl1_inv", "buffer_inv", "buffer_invl2", "buffer_wbl2")
@defines("buffer_wbinvl1", "buffer_wbinvl1_vol", "global_inv", "global_wb", "global_wbinv")
@defines("s_gl1_inv", "s_dcache_inv", "s_dcache_inv_vol", "s_dcache_wb", "s_dcache_wb_vol")
def cache_control(x: Execution) -> None:
    # One host thread runs a whole workgroup, so a cache that is the workgroup's alone needs nothing.
    fields = x.instruction.fields
    narrow = fields.get("scope", _DEVICE_SCOPE) < _DEVICE_SCOPE or (fields.get("sc0") and not fields["sc1"])
    if not narrow:
        x.wave.call(Fence())


@defines("buffer_gl0_inv")
def invalidate_own_cache(x: Execution) -> None:
    """No other host thread runs this workgroup, so there is nothing to order."""


@defines("s_prefetch_data", "s_prefetch_data_pc_rel", "s_prefetch_inst", "s_prefetch_inst_pc_rel")
@defines("s_buffer_prefetch_data", "flat_prefetch_b8", "global_prefetch_b8")
@defines("s_atc_probe", "s_atc_probe_buffer", "s_dcache_discard", "s_dcache_discard_x2", "ds_nop")
def hint(x: Execution) -> None:
    """No address can make one of these fault."""
