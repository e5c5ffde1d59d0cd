"""Compare-and-swaps that stand for an atomic on one or two bytes.

Compilers widen such an atomic to its whole word. They load the word as a guess, put the new bytes into it,
and swap until the guess was right. The other bytes go back as they were, so they belong to someone else: they
may change meanwhile, and they may be undefined.
"""

from wavetank.lanes import U32, External, Op, Value, constant, select
from wavetank.semantics.access import Access


def is_swap(access: Access) -> bool:
    """Whether it is a compare-and-swap of one dword. Its data are the new value, then the expected one."""
    if access.update is None or (access.size, access.data) != (4, 2):
        return False
    # Its update is traced, to see if it has the form `new if old == expected else old`.
    old, new, expected = (External(U32) for _ in range(3))
    result = access.update(old, new, expected)
    return result.op is Op.SELECT and result.args[0].op is Op.EQ and result.args[1] is new


def changed_bytes(new: Value, expected: Value, step: int) -> Value:
    """Has bit `n * step` set if the swap would change byte n."""
    changed = constant(0, U32)
    for byte in range(4):
        differs = (new ^ expected).field(8 * byte, 8) != 0
        changed |= select(differs, constant(1 << byte * step, U32), 0)
    return changed
