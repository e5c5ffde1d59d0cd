"""The OpenCL names that follow a pattern, such as convert_uchar4_sat_rte, generated as macros."""

import math
from collections.abc import Iterator
from pathlib import Path

_INTEGERS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong")
_FLOATS = ("half", "float", "double")
_WIDTHS = ("2", "3", "4", "8", "16")
_ROUNDINGS = {"": "trunc", "_rtz": "trunc", "_rte": "rint", "_rtp": "ceil", "_rtn": "floor"}
_CONSTANTS = {
    "E": math.e,
    "LOG2E": math.log2(math.e),
    "LOG10E": math.log10(math.e),
    "LN2": math.log(2),
    "LN10": math.log(10),
    "PI": math.pi,
    "PI_2": math.pi / 2,
    "PI_4": math.pi / 4,
    "1_PI": 1 / math.pi,
    "2_PI": 2 / math.pi,
    "2_SQRTPI": 2 / math.sqrt(math.pi),
    "SQRT2": math.sqrt(2),
    "SQRT1_2": math.sqrt(0.5),
}
# Each atomic, with its operands and how many memory orders follow them.
_ATOMICS = {
    "load": ("p", 1),
    "store": ("p, x", 1),
    "exchange": ("p, x", 1),
    **{f"fetch_{name}": ("p, x", 1) for name in ("add", "sub", "min", "max", "and", "or", "xor")},
    **{f"compare_exchange_{name}": ("p, old, x", 2) for name in ("strong", "weak")},
}


def write_macros(folder: Path) -> Path:
    """Write the header that goes ahead of opencl.h."""
    macros = (*_constants(), *_conversions(), *_transfers(), *_atomics())
    path = folder / "opencl_names.h"
    path.write_text("#pragma clang system_header\n" + "".join(f"#define {macro}\n" for macro in macros))
    return path


def _constants() -> Iterator[str]:
    for name, value in _CONSTANTS.items():
        yield f"M_{name} {value!r}"
        yield f"M_{name}_F {value!r}f"


def _conversions() -> Iterator[str]:
    for width in ("", *_WIDTHS):
        each = "__WT_CONVERT_VECTOR" if width else "__WT_CONVERT_SCALAR"
        for scalar in _INTEGERS + _FLOATS:
            name = scalar + width
            yield f"as_{name}(...) __builtin_astype((__VA_ARGS__), {name})"
            if scalar in _FLOATS:
                # Floats round to nearest. The other modes stay undefined, and so are compile-time errors.
                for suffix in ("", "_rte"):
                    yield f"convert_{name}{suffix}(...) {each}({name}, ({scalar}), , __VA_ARGS__)"
                continue
            for suffix, rounding in _ROUNDINGS.items():
                for kind, cast in (("", f"({scalar})"), ("_sat", f"__wt_saturate_{scalar}")):
                    arguments = f"{name}, {cast}, __wt_whole_{rounding}"
                    yield f"convert_{name}{kind}{suffix}(...) {each}({arguments}, __VA_ARGS__)"


def _transfers() -> Iterator[str]:
    for width in _WIDTHS:
        yield f"vload{width}(offset, p) __WT_LOAD({width}, offset, p)"
        yield f"vload_half{width}(offset, p) convert_float{width}(vload{width}(offset, p))"
        for name in ("vstore", "vstore_half"):
            yield f"{name}{width}(data, offset, p) __WT_STORE({width}, data, offset, p)"


def _atomics() -> Iterator[str]:
    for name, (operands, orders) in _ATOMICS.items():
        explicit = f"atomic_{name}_explicit"
        picker = f"__WT_ATOMIC{len(operands.split(',')) + orders}"  # by the arguments before the scope
        yield f"{explicit}(...) {picker}({name}, __VA_ARGS__, memory_scope_device, )"
        yield f"atomic_{name}({operands}) {explicit}({operands}{', memory_order_seq_cst' * orders})"
