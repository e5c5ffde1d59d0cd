"""Loaded code: its kernels and its device variables."""

import atexit
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from wavetank import objects, toolchain
from wavetank.api.buffers import Allocation
from wavetank.api.kernel import Kernel
from wavetank.api.lifetime import special_kernels
from wavetank.findings import InputError
from wavetank.machine import memory
from wavetank.machine.loader import Executable
from wavetank.objects import CodeObject, Input

if TYPE_CHECKING:
    from wavetank.api.device import Device


class Module(Mapping[str, Kernel]):
    """Kernels by mangled name. A demangled name works too, where it is unambiguous.

    A library holds many code objects. Each is read, and put in device memory, only when it is needed.
    """

    def __init__(self, device: "Device", source: Input, label: str | None = None) -> None:
        if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
            raise InputError(f"load takes a path or bytes, not a {type(source).__name__}")
        self._device = device
        self._file = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        if self._file and toolchain.is_source(self._file):
            source = toolchain.build(self._file, device.target, flags=toolchain.type_flags(self._file))
        self._file = self._file or label  # what findings call it
        self._entries = objects.select(source, device.target)
        self._opened: list[CodeObject] = []
        self._executables: dict[CodeObject, Executable] = {}
        self._kernels: dict[str, Kernel] = {}
        self._destructors: list[Kernel] = []
        if len(self._entries) == 1:
            self._executable(next(self._codes()))

    def _codes(self) -> Iterator[CodeObject]:
        for number, entry in enumerate(self._entries):
            if number == len(self._opened):
                self._opened.append(entry.open())
            yield self._opened[number]

    def _executable(self, code: CodeObject) -> Executable:
        if code not in self._executables:
            executable, special = Executable(code, self._device._memory, self._file), special_kernels(code)
            for kernel in special["init"]:
                Kernel(self._device, executable, kernel)(1, 1)
            if special["fini"]:
                self._destructors += [Kernel(self._device, executable, kernel) for kernel in special["fini"]]
                atexit.register(self._destroy)
            self._executables[code] = executable
        return self._executables[code]

    def close(self) -> None:
        """Waits for the device and runs the module's global destructors. Otherwise they run at exit."""
        if self._destructors:
            self._device.synchronize()
            atexit.unregister(self._destroy)
            self._destroy()

    def _destroy(self) -> None:
        while self._destructors:
            self._destructors.pop()(1, 1)

    @cached_property
    def _owners(self) -> dict[str, CodeObject]:
        codes = list(self._codes())
        special = {k.name for code in codes for kind in special_kernels(code).values() for k in kind}
        return {name: code for code in reversed(codes) for name in code.kernels if name not in special}

    def __getitem__(self, name: str) -> Kernel:
        if not isinstance(name, str):
            raise objects.NameNotFoundError(f"a kernel's name is a str, not {name!r}")
        if name not in self._kernels:
            code = next((code for code in self._codes() if name in code.kernels), None)
            if code is None and len(self._entries) == 1:
                return self[self._opened[0].kernels.resolve(name).name]
            if code is None:
                return self[objects.resolve(name, self._owners)]
            self._kernels[name] = Kernel(self._device, self._executable(code), code.kernels[name])
        return self._kernels[name]

    def __iter__(self) -> Iterator[str]:
        return (name for code in self._codes() for name in code.kernels if self._owners.get(name) is code)

    def __len__(self) -> int:
        return len(self._owners)

    def __repr__(self) -> str:
        return f"<Module {self._file or 'from bytes'} for {self._device.target}>"

    @cached_property
    def globals(self) -> "Globals":
        return Globals(self)


class Globals(Mapping[str, Allocation]):
    """Device variables by name, as memory that the host can view and kernels can be given."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._owners = {name: code for code in reversed(list(module._codes())) for name in code.variables}

    def __getitem__(self, name: str) -> Allocation:
        name = objects.resolve(name, self._owners, "variable")
        executable = self._module._executable(self._owners[name])
        symbol, image = executable.code.variables[name], executable.image
        if symbol.address + symbol.size > len(image.data):
            raise InputError(f"the variable {name} lies outside the code object's memory")
        host = memory.address_of(image.data) + symbol.address
        mapping = memory.Mapping(executable.base + symbol.address, symbol.size, host, True, name, executable)
        return Allocation(mapping, self._module._device._memory)

    def __iter__(self) -> Iterator[str]:
        return iter(self._owners)

    def __len__(self) -> int:
        return len(self._owners)
