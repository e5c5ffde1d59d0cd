"""Python values to a kernarg block, and arrays to the mappings that a dispatch may touch."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from wavetank.api import type_names
from wavetank.api.buffers import Allocation, Buffer, buffer_of, views_of
from wavetank.api.parameters import Parameter, Takes
from wavetank.api.type_names import Number
from wavetank.api.values import as_bytes, check_array, is_struct, wrong
from wavetank.findings import InputError
from wavetank.machine.arguments import Arguments
from wavetank.machine.memory import Mapping, Memory

_LOWEST_ADDRESS = 1 << 32


def lds_offsets(parameters: Sequence[Parameter], values: Sequence[Any], first: int) -> tuple[list[Any], int]:
    """Turns the sizes given for OpenCL's `__local` pointers into offsets. Also gives where they end."""
    placed = list(values)
    for position, parameter in enumerate(parameters):
        if parameter.takes is Takes.LDS:
            if not isinstance(size := placed[position], Integral) or not 0 <= int(size) < 1 << 24:
                raise wrong(parameter, size)
            placed[position] = first + -first % parameter.align
            first = placed[position] + int(size)
    return placed, first


def pack(parameters: Sequence[Parameter], values: Sequence[Any], hidden: bytes, memory: Memory) -> Arguments:
    end = parameters[-1].offset + parameters[-1].size if parameters else 0  # a signature may go further
    block = bytearray(hidden.ljust(end, b"\0"))
    arguments = Arguments(block, [], [])
    arrays: list[tuple[Buffer, Parameter]] = []
    by_value: list[tuple[Parameter, Any]] = []
    for parameter, value in zip(parameters, values, strict=True):
        if parameter.takes is not Takes.POINTER and not _points(parameter, value):
            by_value.append((parameter, value))
        elif type(value) is Allocation:
            if value.memory is not memory:
                raise InputError(f"{parameter.name} was allocated on another Device")
            _point(block, parameter, value.address)
            if value.mapping.owner is not None:
                arguments.named.append((value.address, value.nbytes, parameter.name))
        elif buffer := buffer_of(value, parameter.name):
            # Triton's driver hands over a Buffer, and has compiled the kernel for its type.
            if buffer is not value and (held := _numbers_in(buffer)):
                check_array(parameter, held)
            arrays.append((buffer, parameter))
        elif value is None or (isinstance(value, Integral) and _is_address(int(value))):
            _point(block, parameter, int(value or 0))
        else:
            raise wrong(parameter, value)

    def numbers_by_offset() -> dict[int, Number | None]:
        return {parameter.offset: _numbers_in(buffer) for buffer, parameter in arrays}

    for parameter, value in by_value:
        data = as_bytes(parameter, value, numbers_by_offset)
        block[parameter.offset : parameter.offset + parameter.size] = data
    for host, end, run in _runs(arrays):
        start = memory.passing_address(end - host)
        writable = False
        if any(buffer.host + buffer.first != host for buffer, _ in run):
            start += host % 16  # so that a view that is aligned on the host stays so
        for buffer, parameter in run:
            _point(block, parameter, start + buffer.host + buffer.first - host)
            arguments.named.append((start + buffer.host - host, buffer.size, parameter.name))
            writable |= buffer.writable
        buffers = [buffer for buffer, _ in run]
        mapping = Mapping(start, end - host, host, writable, run[0][1].name, [b.owner for b in buffers])
        mapping.views = views_of(buffers, memory)
        arguments.mappings.append(mapping)
    return arguments


def _numbers_in(buffer: Buffer) -> Number | None:
    dtype = getattr(buffer.owner, "dtype", None) if buffer.dtype is None else buffer.dtype  # a tensor's own
    return type_names.held_by(dtype)


def _points(parameter: Parameter, value: Any) -> bool:
    """Assembly often declares a pointer as eight bytes by value, as compilers do a struct that holds one."""
    may_be_address = parameter.takes is Takes.ANY_VALUE or (
        parameter.takes is Takes.INTEGER and parameter.described
    )
    if parameter.size != 8 or not may_be_address:
        return False
    if isinstance(value, np.ndarray):
        is_memory = bool(value.ndim) and not is_struct(value)
    else:
        is_memory = value is None or type(value) is Allocation
    return is_memory and not parameter.used_as_float


def _is_address(number: int) -> bool:
    return not number or _LOWEST_ADDRESS <= number < 1 << 64


def _point(block: bytearray, parameter: Parameter, address: int) -> None:
    size = min(parameter.size, 8)
    block[parameter.offset : parameter.offset + size] = address.to_bytes(8, "little")[:size]


def _runs(arrays: list[tuple[Buffer, Parameter]]) -> list[list[Any]]:
    """Arrays that overlap share a mapping, so that pointers into them compare as they do on the host.

    Gives the start, the end and the arrays of each, in an order that does not depend on host addresses.
    """
    runs: list[list[Any]] = []
    placed: list[list[Any]] = [[]] * len(arrays)
    for host, position in sorted([(pair[0].host, position) for position, pair in enumerate(arrays)]):
        pair = arrays[position]
        if runs and host < runs[-1][1]:
            runs[-1][1] = max(runs[-1][1], host + pair[0].size)
            runs[-1][2].append(pair)
        else:
            runs.append([host, host + pair[0].size, [pair]])
            placed[position] = runs[-1]
    return [run for run in placed if run]
