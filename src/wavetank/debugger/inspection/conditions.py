"""Finds the lanes in which a condition holds. A breakpoint may ask this of every wave in the grid.

There are three ways, from the fastest to the most general:

1. `native_conditions` picks out comparisons of one 32-bit word with a number. Native code tests those, so
   most waves never stop at all.
2. `lanes_where` evaluates simple arithmetic for all lanes at once, with numpy.
3. Failing that, it runs the `Evaluator` in each lane.

The last two learn from `Memory.varies` whether a value depended on the lane, and skip the others if not.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wavetank.debugger.inspection.expressions import ARITHMETIC, BITWISE, COMPARISONS, Evaluator, promoted
from wavetank.debugger.inspection.names import Scene
from wavetank.debugger.inspection.syntax import Node, kind_of, parse
from wavetank.debugger.inspection.threads import REGISTERS, Address
from wavetank.debugger.inspection.types import INT, UNSIGNED, WHOLE, Kind, Type
from wavetank.debugger.inspection.values import Value, float_dtype
from wavetank.findings import InputError
from wavetank.jit import records
from wavetank.jit.stops import Base, Condition

_ASSIGNS = re.compile(r"(?<![=!<>])=(?!=)|<<=|>>=|\+\+|--")
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_LOGICAL = {"&&": np.logical_and, "||": np.logical_or}
_WORD_MASK = 0xFFFF_FFFF
_ID_BITS = 10  # for each axis, in a packed work-item id


class _TooHardError(Exception):
    """A faster way does not apply."""


def lanes_where(condition: str, scene: Scene, lanes: Sequence[int]) -> list[int]:
    """`scene` is that of lane 0."""
    tree = parse(condition, scene)
    try:
        with np.errstate(all="ignore"):
            holds = _row(tree, scene).values != 0
    except (_TooHardError, InputError, RecursionError):  # an error may be in a part that no lane evaluates
        return _lane_by_lane(tree, scene, lanes)
    if holds.size > 1:
        return [lane for lane in lanes if holds[lane]]
    return list(lanes) if holds.item() else []


def _lane_by_lane(tree: Node, scene: Scene, lanes: Sequence[int]) -> list[int]:
    found = []
    for lane in lanes:
        own = replace(scene, lane=lane)
        holds = Evaluator(own).holds(tree)
        if not own.memory.varies:
            return list(lanes) if holds else []
        if holds:
            found.append(lane)
    return found


# In native code


def native_conditions(condition: str, scene: Scene) -> list[Condition]:
    """For each comparison of a 32-bit variable or a coordinate with a number that must hold."""
    if _ASSIGNS.search(condition):  # it must run at every hit
        return []
    found = []
    pending = [parse(condition, scene)]
    for node in pending:
        op = node.op if kind_of(node) == "BinaryOp" else None
        if op == "&&":
            pending += [node.left, node.right]
        elif op in COMPARISONS:
            for left, test, right in ((node.left, op, node.right), (node.right, _MIRRORED[op], node.left)):
                with suppress(_TooHardError, InputError):
                    found.append(_native_condition(left, test, right, scene))
    return found


def _native_condition(left: Node, op: str, right: Node, scene: Scene) -> Condition:
    is_member = kind_of(left) == "StructRef"
    if kind_of(right) != "Constant" or kind_of(left.name if is_member else left) != "ID":
        raise _TooHardError
    scene.memory.varies = False
    value = Evaluator(scene).evaluate(left)
    limit = Evaluator(scene).evaluate(right)
    common = promoted(value.type, limit.type)
    if any(type.kind not in WHOLE or type.size != 4 for type in (value.type, common)):
        raise _TooHardError

    assert scene.thread
    native = Condition(scene.thread.offset, mask=_WORD_MASK)
    if is_member:
        _aim_at_coordinate(native, left.name.name, left.field.name, value)
    else:
        _aim_at_variable(native, value, scene)
    first, last = _passing_range(op, int(Value.of(common, int(limit))), signed=common.signed)
    native.lowest = first & _WORD_MASK
    native.span = max(last - first, 0)
    return native


def _aim_at_coordinate(native: Condition, name: str, axis: str, value: Value) -> None:
    is_built_in = value.address is None and not value.optimized_out  # and no variable of the same name
    if is_built_in and name == "blockIdx":
        native.base = Base.GROUP
        native.offset = getattr(records.Group, axis).offset
    elif is_built_in and name == "threadIdx":
        native.offset = records.WORK_ITEM_IDS
        native.per_lane = True
        native.shift = _ID_BITS * "xyz".index(axis)
        native.mask = (1 << _ID_BITS) - 1
    else:
        raise _TooHardError


def _aim_at_variable(native: Condition, value: Value, scene: Scene) -> None:
    assert scene.frame
    address = value.address
    if address and address.space == REGISTERS:
        native.offset = address.offset
        native.per_lane = scene.memory.varies
    # Only a kernel's own frame is in the same place in every wave.
    elif address and address.space == "private_lane" and scene.frame.depth == 0 and address.offset % 4 == 0:
        value.fetch()  # to be sure that it is within the stack
        native.base = Base.SCRATCH
        native.offset = address.offset * scene.frame.thread.lane_count
        native.per_lane = True
    else:
        raise _TooHardError


def _passing_range(op: str, number: int, *, signed: bool) -> tuple[int, int]:
    """The first and last values for which a comparison with a number holds. The range may wrap round."""
    least = -(1 << 31) if signed else 0
    most = least + _WORD_MASK
    return {
        "==": (number, number),
        "!=": (number + 1, number + _WORD_MASK),
        "<": (least, number - 1),
        "<=": (least, number),
        ">": (number + 1, most),
        ">=": (number, most),
    }[op]


# With numpy


class _Row(NamedTuple):
    type: Type
    values: np.ndarray  # one for each lane, or one for all


def _dtype(type: Type) -> np.dtype:
    if type.kind is Kind.FLOAT:
        return float_dtype(type)
    if type.kind not in WHOLE or type.size > 8:
        raise _TooHardError
    return np.dtype(f"<{'i' if type.signed else 'u'}{type.size}")


def _truths(values: np.ndarray) -> _Row:
    return _Row(INT, (values != 0).astype(np.int32))


def _row(node: Node, scene: Scene) -> _Row:
    """All lanes at once, for comparisons and simple arithmetic over variables and coordinates."""
    if kind_of(node) == "BinaryOp":
        return _binary_row(node, scene)
    if not _is_simple_operand(node):
        raise _TooHardError
    scene.memory.varies = False
    value = Evaluator(scene).evaluate(node)
    of_lane_0 = np.frombuffer(value.data, _dtype(value.type))
    return _varying_row(node, value, scene) if scene.memory.varies else _Row(value.type, of_lane_0)


def _binary_row(node: Node, scene: Scene) -> _Row:
    op = node.op
    left = _row(node.left, scene)
    if op in _LOGICAL:
        decisive = op == "||"  # the truth of a left side that makes the right one needless
        if left.values.size == 1 and bool(left.values.item()) == decisive:
            return _truths(left.values)
        return _truths(_LOGICAL[op](left.values != 0, _row(node.right, scene).values != 0))
    right = _row(node.right, scene)
    common = promoted(left.type, right.type)
    a = left.values.astype(_dtype(common))
    b = right.values.astype(_dtype(common))
    if op in COMPARISONS:
        return _truths(COMPARISONS[op](a, b))
    if op in ARITHMETIC:
        return _Row(common, ARITHMETIC[op](a, b))
    if op in BITWISE and common.kind is not Kind.FLOAT:
        return _Row(common, BITWISE[op](a, b))
    if op == "%" and common.kind is not Kind.FLOAT and b.all():
        return _Row(common, np.fmod(a, b))
    raise _TooHardError


def _is_simple_operand(node: Node) -> bool:
    """A name or a number, perhaps negated or with one member taken. None of these can have an effect."""
    if kind_of(node) == "UnaryOp" and node.op == "-":
        node = node.expr
    elif kind_of(node) == "StructRef" and node.type == ".":
        node = node.name
    return kind_of(node) in ("ID", "Constant")


def _varying_row(node: Node, value: Value, scene: Scene) -> _Row:
    """For an operand that differs between lanes. `value` is lane 0's."""
    assert scene.thread
    count = scene.thread.lane_count
    address = value.address
    lanes = np.arange(count, dtype=np.uint32)
    if kind_of(node) == "ID" and node.name == "$_lane":
        return _Row(INT, lanes.astype(np.int32))
    if kind_of(node) == "StructRef" and node.name.name == "threadIdx" and address is None:
        x, y, _ = scene.thread.workgroup_size
        items = lanes + scene.thread.index * count
        coordinates = {"x": items % x, "y": items // x % y, "z": items // (x * y)}
        return _Row(UNSIGNED, coordinates[node.field.name])

    # The lanes' copies of an aligned dword lie side by side, in a vector register or on the stack.
    if address is None or value.field or value.type.size != 4 or address.offset % 4:
        raise _TooHardError
    if address.space == "private_lane":
        address = Address("private_wave", address.offset * count)
    elif address.space != REGISTERS:
        raise _TooHardError
    return _Row(value.type, np.frombuffer(scene.memory.read(address, 4 * count), _dtype(value.type)))
