"""The atomics that locks are made of. LLVM's tables have no trait for them, so they are listed."""

_COMPARE_AND_SWAPS = """
    buffer_atomic_cmpswap buffer_atomic_cmpswap_x2 buffer_atomic_fcmpswap buffer_atomic_fcmpswap_x2
    ds_cmpst_b32 ds_cmpst_b64 ds_cmpst_f32 ds_cmpst_f64 ds_cmpst_rtn_b32 ds_cmpst_rtn_b64 ds_cmpst_rtn_f32
    ds_cmpst_rtn_f64 ds_cmpstore_b32 ds_cmpstore_b64 ds_cmpstore_f32 ds_cmpstore_f64 ds_cmpstore_rtn_b32
    ds_cmpstore_rtn_b64 ds_cmpstore_rtn_f32 ds_cmpstore_rtn_f64 flat_atomic_cmpswap flat_atomic_cmpswap_x2
    flat_atomic_fcmpswap flat_atomic_fcmpswap_x2 global_atomic_cmpswap global_atomic_cmpswap_x2
    global_atomic_fcmpswap global_atomic_fcmpswap_x2 image_atomic_cmpswap image_atomic_fcmpswap
    s_atomic_cmpswap s_atomic_cmpswap_x2 s_buffer_atomic_cmpswap s_buffer_atomic_cmpswap_x2
"""
_PLAIN_EXCHANGES = """
    buffer_atomic_swap buffer_atomic_swap_x2 ds_condxchg32_rtn_b64 ds_wrxchg2_rtn_b32 ds_wrxchg2_rtn_b64
    ds_wrxchg2st64_rtn_b32 ds_wrxchg2st64_rtn_b64 ds_wrxchg_rtn_b32 ds_wrxchg_rtn_b64 flat_atomic_swap
    flat_atomic_swap_x2 global_atomic_swap global_atomic_swap_x2 image_atomic_swap s_atomic_swap
    s_atomic_swap_x2 s_buffer_atomic_swap s_buffer_atomic_swap_x2
"""

# By `Opcode.operation`
COMPARE_AND_SWAPS = frozenset(_COMPARE_AND_SWAPS.split())
EXCHANGES = COMPARE_AND_SWAPS | frozenset(_PLAIN_EXCHANGES.split())
