"""Host arrays as device memory."""

import ctypes
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from wavetank.findings import InputError
from wavetank.machine.memory import Mapping, Memory
from wavetank.machine.views import Axis, Views


class Buffer(NamedTuple):
    host: int
    size: int
    writable: bool
    dtype: np.dtype | None
    owner: object
    first: int = 0  # how far into it the kernel's pointer points
    axes: tuple[Axis, ...] = ()  # of a strided view that has gaps between its elements


_axes = attrgetter("axes")


def views_of(buffers: Sequence[Buffer], memory: Memory) -> Views | None:
    """For the mapping that overlapping buffers share. None if none of them has gaps."""
    if not any(map(_axes, buffers)):
        return None
    start = min(buffer.host for buffer in buffers)
    views = [(buffer.host - start, buffer.axes or (Axis(1, buffer.size),)) for buffer in buffers]
    # Checking a view's loads is slow, and some kernels read their padding on purpose.
    return Views(views, checks_loads=memory.shadows is not None)


def buffer_of(value: Any, name: str) -> Buffer | None:
    """None for what is no array at all."""
    if not isinstance(value, np.ndarray):
        if isinstance(value, Buffer):
            return value
        if hasattr(value, "data_ptr") and hasattr(value, "is_contiguous"):
            return _tensor(value, name)
        if hasattr(value, "__dlpack__"):
            return _shared(value, name)
        if (value := _as_array(value)) is None:
            return None
    flags = value.flags
    dtype = value.dtype
    if not flags.c_contiguous:
        transposed = ", or its .T if the kernel expects column-major order" if flags.f_contiguous else ""
        raise InputError(f"{name} is not contiguous; pass np.ascontiguousarray(...) of it{transposed}")
    if dtype.hasobject or not dtype.isnative:
        raise InputError(f"{name} has the dtype {dtype}, which a kernel cannot read; convert it with astype")
    return Buffer(value.ctypes.data, value.nbytes, flags.writeable, dtype, value)


def writable_buffer(array: np.ndarray) -> Buffer | None:
    """A quicker `buffer_of`, for a dtype that has passed it. None unless it is writable and contiguous."""
    try:
        host = ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError, BufferError):
        return None
    return Buffer(host, array.nbytes, True, array.dtype, array)


def _tensor(tensor: Any, name: str) -> Buffer:
    """PyTorch's tensors, some of whose types NumPy's DLPack cannot take."""
    if tensor.device.type != "cpu":
        raise InputError(f"{name} is on the device {tensor.device}; pass a CPU tensor")
    if not tensor.is_contiguous():
        raise InputError(f"{name} is not contiguous; pass .contiguous() of it")
    return Buffer(tensor.data_ptr(), tensor.numel() * tensor.element_size(), True, None, tensor)


def _shared(value: Any, name: str) -> Buffer | None:
    try:
        buffer = buffer_of(np.from_dlpack(value), name)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be shared through DLPack: {error}") from None
    try:
        value.__dlpack__(max_version=(1, 0))
    except TypeError:  # before version 1 nothing could be marked read-only, though NumPy treats it all so
        return buffer and buffer._replace(writable=True)
    return buffer


def _as_array(value: Any) -> np.ndarray | None:
    try:
        return None if isinstance(value, np.generic) else np.asarray(memoryview(value))
    except (TypeError, ValueError):
        return None


class Allocation:
    """Device memory that lasts until it is freed."""

    def __init__(self, mapping: Mapping, memory: Memory) -> None:
        self.mapping = mapping
        self.memory = memory

    @property
    def address(self) -> int:
        return self.mapping.start

    @property
    def nbytes(self) -> int:
        return self.mapping.size

    def view(self, dtype: Any = np.uint8) -> np.ndarray:
        """Its contents as a flat array. The host may write through that, so it all counts as initialised."""
        if self.mapping.owner is None:
            raise InputError(f"{self.mapping.name} has been freed")
        try:
            contents: np.ndarray = self.contents().view(dtype)
        except (TypeError, ValueError) as error:
            raise InputError(f"cannot view {self.nbytes:,} bytes as {dtype}: {error}") from None
        self.memory.define(self.address, self.nbytes)
        return contents

    def contents(self) -> np.ndarray:
        return np.asarray(_Contents(self.mapping))

    def free(self) -> None:
        self.memory.remove(self.mapping)
        # A dispatch that is running holds the old mapping, and so its memory, until its turn is over.
        self.mapping = self.mapping.without_memory()

    def __enter__(self) -> "Allocation":
        return self

    def __exit__(self, *_: object) -> None:
        self.free()

    def __repr__(self) -> str:
        return f"<Allocation of {self.nbytes:,} bytes at {self.address:#x}>"


class _Contents:
    def __init__(self, mapping: Mapping) -> None:
        self._owner = mapping.owner
        data = (mapping.host, not mapping.writable)
        self.__array_interface__ = {"shape": (mapping.size,), "typestr": "|u1", "data": data, "version": 3}
