"""The HSA library's table, and what all its handlers share."""

import struct
from collections.abc import Iterable, Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any, TypeVar

from wavetank.runtime.call import Call
from wavetank.runtime.hsa import native
from wavetank.runtime.probes import Probe
from wavetank.runtime.table import Api, Status

Item = TypeVar("Item")


class Code(IntEnum):
    """hsa_status_t, without HSA_STATUS_ and ERROR_."""

    SUCCESS = 0
    INFO_BREAK = 1
    INVALID_MEMORY_POOL = 40
    MEMORY_APERTURE_VIOLATION = 41
    ILLEGAL_INSTRUCTION = 42
    MEMORY_FAULT = 43
    CU_MASK_REDUCED = 44
    OUT_OF_REGISTERS = 45
    RESOURCE_BUSY = 46
    NOT_SUPPORTED = 47
    ERROR = 0x1000
    INVALID_ARGUMENT = 0x1001
    INVALID_QUEUE_CREATION = 0x1002
    INVALID_ALLOCATION = 0x1003
    INVALID_AGENT = 0x1004
    INVALID_REGION = 0x1005
    INVALID_SIGNAL = 0x1006
    INVALID_QUEUE = 0x1007
    OUT_OF_RESOURCES = 0x1008
    INVALID_PACKET_FORMAT = 0x1009
    RESOURCE_FREE = 0x100A
    NOT_INITIALIZED = 0x100B
    REFCOUNT_OVERFLOW = 0x100C
    INCOMPATIBLE_ARGUMENTS = 0x100D
    INVALID_INDEX = 0x100E
    INVALID_ISA = 0x100F
    INVALID_CODE_OBJECT = 0x1010
    INVALID_EXECUTABLE = 0x1011
    FROZEN_EXECUTABLE = 0x1012
    INVALID_SYMBOL_NAME = 0x1013
    VARIABLE_ALREADY_DEFINED = 0x1014
    VARIABLE_UNDEFINED = 0x1015
    EXCEPTION = 0x1016
    INVALID_ISA_NAME = 0x1017
    INVALID_CODE_SYMBOL = 0x1018
    INVALID_EXECUTABLE_SYMBOL = 0x1019
    INVALID_FILE = 0x1020
    INVALID_CODE_OBJECT_READER = 0x1021
    INVALID_CACHE = 0x1022
    INVALID_WAVEFRONT = 0x1023
    INVALID_SIGNAL_GROUP = 0x1024
    INVALID_RUNTIME_STATE = 0x1025
    FATAL = 0x1026

    @property
    def spelled(self) -> str:
        plain = self in (Code.SUCCESS, Code.INFO_BREAK, Code.CU_MASK_REDUCED, Code.ERROR)
        return f"HSA_STATUS_{'' if plain else 'ERROR_'}{self.name}"

    @classmethod
    def named(cls, name: str) -> "Code | None":
        return cls.__members__.get(name.removeprefix("HSA_STATUS_ERROR_"))


_NAMES = [*Path(__file__).with_name("names.txt").read_text().split(), *native.NAMES]

api = Api(
    title="HSA",
    sonames=("libhsa-runtime64.so.1", "libhsa-runtime64.so"),
    names=dict.fromkeys(sorted(_NAMES), "ROCR_1"),
    versions=("ROCR_1",),
    unsupported=Code.NOT_SUPPORTED,
    invalid=Code.INVALID_ARGUMENT,
    failed=Code.ERROR,
    after=native.SOURCE,
    native=native.NAMES,
)

CPU = 0x1000  # agents' handles; each GPU's is one more
NEAREST = 2  # HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR
FREQUENCY = 1_000_000_000  # of timestamps, which are time.monotonic_ns()

# For each attribute, a layout for the struct module and then its values.
Answers = Mapping[int, tuple[Any, ...]]


def answer(call: Call, answers: Answers, attribute: int, out: int) -> None:
    require(out)
    if attribute not in answers:
        raise Probe(Code.INVALID_ARGUMENT, f"the attribute {attribute:#x} is not supported")
    call.process.write(out, struct.pack(*answers[attribute]))


def require(*conditions: object, otherwise: Code = Code.INVALID_ARGUMENT) -> None:
    if not all(conditions):
        raise Status(otherwise)


def look_up(known: Mapping[int, Item], handle: int, otherwise: Code) -> Item:
    require(handle in known, otherwise=otherwise)
    return known[handle]


def visit(call: Call, callback: int, handles: Iterable[int], data: int, *first: int) -> int:
    """Until the callback gives a status."""
    require(callback)
    for handle in list(handles):
        if status := call.invoke(callback, *first, handle, data) & 0xFFFF_FFFF:
            return status
    return Code.SUCCESS
