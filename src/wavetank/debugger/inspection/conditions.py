"""Finds the lanes in which a condition holds. A breakpoint may ask this of every wave in the grid."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from wavetank.debugger.inspection.expressions import (
    ARITHMETIC,
    BITWISE,
    COMPARISONS,
    Evaluator,
    Node,
    parse,
    promoted,
)
from wavetank.debugger.inspection.names import Scene
from wavetank.debugger.inspection.threads import REGISTERS, Address
from wavetank.debugger.inspection.types import INT, UNSIGNED, WHOLE, Kind, Type
from wavetank.debugger.inspection.values import Value, float_dtype
from wavetank.findings import InputError
from wavetank.jit import records
from wavetank.jit.stops import Base, Condition

Row = tuple[Type, np.ndarray]  # a value for each lane, or one for all


class _TooHardError(Exception):
    pass


def lanes_where(condition: str, scene: Scene, lanes: Sequence[int]) -> list[int]:
    """`scene` is that of lane 0."""
    tree = parse(condition, scene)
    try:
        with np.errstate(all="ignore"):
            holds = _row(tree, scene)[1] != 0
        return [lane for lane in lanes if holds[lane]] if holds.size > 1 else list(lanes) * bool(holds.item())
    except (_TooHardError, InputError, RecursionError):
        pass  # an error may be in a part that no active lane evaluates
    found = []
    for lane in lanes:
        own = replace(scene, lane=lane)
        holds_here = Evaluator(own).holds(tree)
        if not own.memory.varies:
            return list(lanes) * holds_here
        found += [lane] * holds_here
    return found


def native_conditions(condition: str, scene: Scene) -> list[Condition]:
    """For each comparison of a 32-bit variable or a coordinate with a number that must hold."""
    if re.search(r"(?<![=!<>])=(?!=)|<<=|>>=|\+\+|--", condition):  # it must run at every hit
        return []
    found, pending = [], [parse(condition, scene)]
    for node in pending:
        op = node.op if type(node).__name__ == "BinaryOp" else None
        if op == "&&":
            pending += [node.left, node.right]
        elif op in COMPARISONS:
            mirrored = op.translate(str.maketrans("<>", "><"))
            for sides in ((node.left, op, node.right), (node.right, mirrored, node.left)):
                with suppress(_TooHardError, InputError):
                    found.append(_native_condition(*sides, scene))
    return found


def _native_condition(left: Node, op: str, right: Node, scene: Scene) -> Condition:
    assert scene.frame and scene.thread
    whole = left.name if type(left).__name__ == "StructRef" else left
    if type(right).__name__ != "Constant" or type(whole).__name__ != "ID":
        raise _TooHardError
    scene.memory.varies = False
    value, limit = Evaluator(scene).evaluate(left), Evaluator(scene).evaluate(right)
    common, address = promoted(value.type, limit.type), value.address
    if value.type.kind not in WHOLE or common.kind not in WHOLE or (value.type.size, common.size) != (4, 4):
        raise _TooHardError
    native = Condition(scene.thread.offset, mask=0xFFFF_FFFF)
    if whole is not left:
        if address is not None or value.optimized_out or whole.name not in ("blockIdx", "threadIdx"):
            raise _TooHardError
        if whole.name == "blockIdx":
            native.base, native.offset = Base.GROUP, getattr(records.Group, left.field.name).offset
        else:
            native.offset, native.per_lane = records.WORK_ITEM_IDS, 1
            native.shift, native.mask = 10 * "xyz".index(left.field.name), 1023
    elif address and address.space == REGISTERS:
        native.offset, native.per_lane = address.offset, scene.memory.varies
    elif address and address.space == "private_lane" and not (scene.frame.depth or address.offset % 4):
        _ = value.data  # it is within the stack, and a kernel's own frame is in the same place in every wave
        native.base, native.offset, native.per_lane = (
            Base.SCRATCH,
            address.offset * scene.thread.lane_count,
            1,
        )
    else:
        raise _TooHardError
    number, least = int(Value.of(common, int(limit))), -(1 << 31) * common.signed
    most = least + 0xFFFF_FFFF
    first, last = {
        "==": (number, number),
        "!=": (number + 1, number + 0xFFFF_FFFF),
        "<": (least, number - 1),
        "<=": (least, number),
        ">": (number + 1, most),
        ">=": (number, most),
    }[op]
    native.lowest, native.span = first % (1 << 32), max(last - first, 0)
    return native


def _dtype(type: Type) -> np.dtype:
    if type.kind is Kind.FLOAT:
        return float_dtype(type)
    if type.kind not in WHOLE or type.size > 8:
        raise _TooHardError
    return np.dtype(f"<{'i' if type.signed else 'u'}{type.size}")


def _row(node: Node, scene: Scene) -> Row:
    """All lanes at once, for comparisons and simple arithmetic over variables and coordinates."""
    kind = type(node).__name__
    if kind == "BinaryOp":
        (left, a), op = _row(node.left, scene), node.op
        if op in ("&&", "||") and a.size == 1 and bool(a.item()) == (op == "||"):
            return INT, (a != 0).astype(np.int32)
        right, b = _row(node.right, scene)
        if op in ("&&", "||"):
            return INT, BITWISE[op[0]](a != 0, b != 0).astype(np.int32)
        common = promoted(left, right)
        a, b = a.astype(_dtype(common)), b.astype(_dtype(common))
        if op in COMPARISONS:
            return INT, COMPARISONS[op](a, b).astype(np.int32)
        if op in ARITHMETIC or (op in BITWISE and common.kind is not Kind.FLOAT):
            return common, (ARITHMETIC | BITWISE)[op](a, b)
        if op == "%" and common.kind is not Kind.FLOAT and b.all():
            return common, np.fmod(a, b)
        raise _TooHardError
    if kind not in ("ID", "Constant", "StructRef") and not (kind == "UnaryOp" and node.op == "-"):
        raise _TooHardError
    inner = getattr(node, "expr", None) or (node.name if kind == "StructRef" else None)
    if inner is not None and (
        type(inner).__name__ not in ("ID", "Constant") or getattr(node, "type", "") == "->"
    ):
        raise _TooHardError
    scene.memory.varies = False
    value = Evaluator(scene).evaluate(node)
    data = np.frombuffer(value.data, _dtype(value.type))
    return (value.type, data) if not scene.memory.varies else _each_lane(node, value, scene)


def _each_lane(node: Node, value: Value, scene: Scene) -> Row:
    assert scene.thread
    count, address = scene.thread.lane_count, value.address
    lanes = np.arange(count, dtype=np.uint32)
    if getattr(node, "name", None) == "$_lane":
        return INT, lanes.astype(np.int32)
    if address is None and getattr(getattr(node, "name", None), "name", None) == "threadIdx":
        x, y, _ = scene.thread.workgroup_size
        items = lanes + scene.thread.index * count
        return UNSIGNED, {"x": items % x, "y": items // x % y, "z": items // (x * y)}[node.field.name]
    if address is None or value.field or value.type.size != 4 or address.offset % 4:
        raise _TooHardError
    if address.space == "private_lane":
        address = Address("private_wave", address.offset * count)
    elif address.space != REGISTERS:
        raise _TooHardError
    return value.type, np.frombuffer(scene.memory.read(address, 4 * count), _dtype(value.type))
