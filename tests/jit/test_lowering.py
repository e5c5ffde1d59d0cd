"""No op lacks native code, and one that has no meaning is refused."""

import pytest

from wavetank import lanes
from wavetank.jit import native
from wavetank.jit.function import Function
from wavetank.jit.host import current_host
from wavetank.lanes import F32, I32, POINTER, U32, U64, External, Op

INTEGER = (lanes.minimum, lanes.maximum, lanes.saturating_add, lanes.saturating_sub, lanes.pick_bytes)
COUNTS = (lanes.count_ones, lanes.leading_zeros, lanes.trailing_zeros, lanes.reverse_bits)
FLOAT = (lanes.sqrt, lanes.floor, lanes.ceil, lanes.trunc, lanes.round_even, abs)


def test_every_op_compiles():
    f = Function(current_host(), [POINTER, U32, U64, F32])
    place, a, wide, x = f.parameters
    values = [
        *(a, a.like(1), place + 4, a + a, a - a, a * a, a // a, a % a, a & a, a | a, a ^ a, a << a, a >> a),
        *(a == a, a != a, a < a, a <= a, a.view(F32), a.to(F32), lanes.join(a, a), *lanes.split(wide)),
        *(operation(a, a) for operation in INTEGER),
        *(operation(a) for operation in COUNTS),
        *(operation(x) for operation in FLOAT),
        *(-x, lanes.fma(x, x, x), lanes.copy_sign(x, x), lanes.funnel_right(a, a, a)),
        *(lanes.select(a < a, a, a), lanes.dot_product(a, a, 8), lanes.lookup([1, 2], a, U32)),
        lanes.Value(Op.COPY, U32, (a,), f.width),
    ]
    assert {value.op for value in values} == set(Op)
    for value in values:
        f.store(place, value, volatile=True)
    f.leave()
    assert native.load(f, native.Effort.GOOD, resolve=None).address


def test_what_has_no_native_code_is_refused():
    f = Function(current_host(), [I32, F32])
    signed, real = f.parameters
    for value in (signed // signed, real & real, lanes.sqrt(signed), External(U32)):
        with pytest.raises(TypeError, match="no native code"):
            f.text(value)
