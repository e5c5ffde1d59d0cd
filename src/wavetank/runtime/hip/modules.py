"""Code: what programs register as they start, and what they load."""

import atexit
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from wavetank import devices, objects
from wavetank.api import module as api_module
from wavetank.api.kernel import Kernel
from wavetank.findings import InputError
from wavetank.objects import containers, elf
from wavetank.objects.files import WrongTargetError
from wavetank.objects.names import demangle
from wavetank.runtime.client.process import BadAddress
from wavetank.runtime.hip.allocations import Allocation, Kind
from wavetank.runtime.hip.base import api
from wavetank.runtime.hip.codes import Code, require
from wavetank.runtime.hip.memory import allocate
from wavetank.runtime.hip.spans import Variable, Variables
from wavetank.runtime.hip.state import Context, Handle, Hip, Runtime, drain, new_handle
from wavetank.runtime.probes import Probe
from wavetank.runtime.session import Session
from wavetank.runtime.table import Ptr, Size, Status

_WRAPPER = b"FPIH"  # "HIPF" as a number: clang's record that points to a bundle
_MOST_ENTRIES = 4096
_UNREGISTERED = (
    "no kernel or device variable is registered at that address; a global object's constructor or destructor"
    " can run before its file's are registered, or after they are removed"
)


@dataclass(eq=False)
class Function(Handle):
    missing = Code.InvalidHandle
    context: Context
    kernel: Kernel
    model: devices.Model | None = None  # that its launches were planned for

    @cached_property
    def resources(self) -> devices.Resources:
        return devices.Resources.of(self.kernel.info)

    @cached_property
    def layout(self) -> list[tuple[int, int]]:
        """Each explicit argument's offset and size."""
        return [(each.offset, each.size) for each in self.kernel.info.arguments if not each.hidden]

    @cached_property
    def size(self) -> int:
        return max((offset + size for offset, size in self.layout), default=0)


@dataclass(eq=False)
class Module(Handle):
    missing = Code.InvalidHandle
    context: Context
    code: api_module.Module
    functions: dict[str, Function] = field(default_factory=dict)

    def function(self, hip: Hip, name: str) -> Function:
        if name not in self.functions:
            try:
                kernel = self.code[name]
            except objects.NameNotFoundError as error:
                raise Probe(Code.NotFound, str(error)) from None
            if kernel.name != name:  # HIP takes only the exact symbol
                raise Probe(Code.NotFound, f"the symbol of the kernel {name} is {kernel.name}")
            self.functions[name] = hip.runtime.register(Function(self.context, kernel))
        return self.functions[name]

    def variable(self, hip: Hip, name: str) -> Variable:
        if name not in set(self.code.globals):
            raise Probe(Code.NotFound, f"the code has no variable {name}")
        found, known = self.code.globals[name], hip.session.state(Variables)
        variable = Variable(found.address, found.nbytes, f"the variable {demangle(name)}")
        if variable.size and not known.find(variable.start, variable.size):
            known.add(variable)
        return variable

    def unload(self, hip: Hip) -> None:
        drain(hip.call, self.context)
        self.code.run_destructors()
        for thing in (self, *self.functions.values()):
            hip.runtime.objects.pop(thing.handle, None)
        hip.session.invalidate()


@dataclass(eq=False)
class _Binary:
    """A bundle that the program has registered. Names are addresses in the client, read when needed."""

    address: int
    symbols: list[int] = field(default_factory=list)
    managed: list[tuple[int, Allocation]] = field(default_factory=list)


class Registry:
    """A forked child has the same."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.binaries: dict[int, _Binary] = {}
        self.symbols: dict[int, tuple[_Binary, int]] = {}  # by the address of the host's stub or shadow

    def inherit(self, parent: "Registry") -> None:
        self.binaries, self.symbols = dict(parent.binaries), dict(parent.symbols)
        for binary in self.binaries.values():
            for _, old in binary.managed:
                own = Allocation(old.kind, old.start, old.size, old.host, old.owner, "a managed variable", 0)
                self.session.state(Runtime).allocations.add(own)


class Loaded:
    """The registered bundles that have been needed, on each device."""

    def __init__(self, session: Session) -> None:
        self.modules: dict[tuple[_Binary, Context], Module] = {}
        self.functions: dict[tuple[int, Context], Function] = {}

    def forget(self, context: Context) -> None:
        self.modules = {key: module for key, module in self.modules.items() if key[1] is not context}
        self.functions.clear()


def _extent(hip: Hip, address: int) -> int:
    """The API gives an image without its size."""
    get = hip.process.get
    magic = hip.process.read(address, 4)
    if magic == elf.MAGIC:
        header = elf.Header(*get(address, elf.HEADER.format))
        end = elf.HEADER.size
        tables = (
            (header.segments_offset, header.segment_count, "=8xQ16xQ16x"),
            (header.sections_offset, header.section_count, "=4xI16x2Q24x"),
        )
        for offset, count, row in tables:
            data = hip.process.read(address + offset, count * struct.calcsize(row))
            parts = [
                start + size
                for *kind, start, size in struct.iter_unpack(row, data)
                if kind != [elf.SHT_NOBITS]
            ]
            end = max(end, offset + len(data), *parts)
        return end
    if magic == containers.BUNDLE[:4]:
        at, end = len(containers.BUNDLE) + 8, 0
        for _ in range(min(get(address + at - 8, "Q")[0], _MOST_ENTRIES)):
            offset, size, label = get(address + at, "3Q")
            at, end = at + 24 + label, max(end, offset + size)
        return max(at, end)
    if magic == containers.COMPRESSED:
        version = get(address + 4, "H")[0]
        if version == 1 and (region := hip.session.sites.region(address)):  # it does not state its size
            return region.end - address
        return int(get(address + 8, "I" if version == 2 else "Q")[0])
    if magic != containers.OFFLOAD:
        raise Probe(Code.InvalidImage, "the image is not a code object or a bundle")
    return int(get(address + 8, "Q")[0])


def _image(hip: Hip, address: int) -> bytes:
    require(address)
    try:
        if hip.process.read(address, 4) == _WRAPPER:
            (address,) = hip.process.get(address + 8, "Q")
        return hip.process.read(address, _extent(hip, address))
    except BadAddress:
        raise Probe(Code.InvalidImage, "the image's headers point outside it") from None


def _load(hip: Hip, context: Context, image: bytes, file: str | None) -> Module:
    try:
        code = api_module.Module(context.device.engine, image, file)
    except WrongTargetError as error:
        reason = str(error).replace("the input", file or "the image", 1)
        raise Probe(Code.NoBinaryForGpu, f"{reason}; choose one of those with --target") from None
    except InputError as error:
        raise Probe(Code.InvalidImage, str(error)) from None
    atexit.unregister(code.run_destructors)  # destructors are for the client's exit, not for ours
    return Module(context, code)


def _registered(
    hip: Hip, symbol: int, context: Context, missing: Code, *, needed: bool
) -> tuple[Module, str]:
    """Code that is `needed` is about to be used. Otherwise the program may be asking whether it has any."""
    symbols, modules = hip.session.state(Registry).symbols, hip.session.state(Loaded).modules
    if symbol not in symbols:
        raise Probe(missing, _UNREGISTERED)
    binary, name = symbols[symbol]
    if (binary, context) not in modules:
        region = hip.session.sites.region(binary.address)
        try:
            module = _load(hip, context, _image(hip, binary.address), region and region.path)
        except Probe as refusal:
            if needed:  # the program could otherwise pass without its kernels
                hip.session.reporter.give_up(refusal.hint)
            raise
        modules[binary, context] = module
        for managed, allocation in binary.managed:
            with suppress(objects.NameNotFoundError):
                module.code.globals[hip.process.string(managed)].view("u8")[0] = allocation.start
    return modules[binary, context], hip.process.string(name)


def function(hip: Hip, address: int, context: Context, *, needed: bool = False) -> Function:
    """From the address of a kernel's stub, or from a function's handle."""
    if isinstance(found := hip.runtime.objects.get(address), Function):
        return found
    known = hip.session.state(Loaded).functions
    if (address, context) not in known:
        module, name = _registered(hip, address, context, Code.InvalidDeviceFunction, needed=needed)
        try:
            known[address, context] = module.function(hip, name)
        except Probe as refusal:
            raise Probe(Code.InvalidDeviceFunction, refusal.hint) from None
    return known[address, context]


def variable(hip: Hip, symbol: int, *, needed: bool = False) -> Variable:
    if (found := hip.allocations.find(symbol)) and found.kind is Kind.MANAGED and found.start == symbol:
        return Variable(found.start, found.size, found.name)
    module, name = _registered(hip, symbol, hip.context, Code.InvalidSymbol, needed=needed)
    return module.variable(hip, name)


@api.function()
def __hipRegisterFatBinary(hip: Hip, wrapper: Ptr) -> int:
    hip.session.state(Registry).binaries[handle := new_handle()] = _Binary(wrapper)
    return handle


@api.function("__hipRegisterVar", posted=True)
def __hipRegisterFunction(hip: Hip, handle: Ptr, symbol: Ptr, host_name: Ptr, name: Ptr) -> None:
    registry = hip.session.state(Registry)
    if binary := registry.binaries.get(handle):
        registry.symbols[symbol] = binary, name
        binary.symbols.append(symbol)


@api.function(sited=True)
def __hipRegisterManagedVar(hip: Hip, handle: Ptr, pointer: Ptr, initial: Ptr, name: Ptr, size: Size) -> None:
    allocation = allocate(hip, Kind.MANAGED, size, may_leak=False)
    hip.process.read_into(allocation.host, initial, size)
    hip.put(pointer, "Q", allocation.start)
    hip.session.state(Registry).binaries[handle].managed.append((name, allocation))


@api.function()
def __hipUnregisterFatBinary(hip: Hip, handle: Ptr) -> None:
    registry, loaded = hip.session.state(Registry), hip.session.state(Loaded)
    if binary := registry.binaries.pop(handle, None):
        for symbol in binary.symbols:
            registry.symbols.pop(symbol, None)
        for key in [key for key in loaded.modules if key[0] is binary]:
            loaded.functions.clear()
            loaded.modules.pop(key).unload(hip)


@api.function("hipModuleLoadDataEx", "hipModuleLoadFatBinary", "hipLibraryLoadData", sited=True)
def hipModuleLoadData(hip: Hip, out: Ptr, image: Ptr) -> None:
    require(out)
    hip.create(out, _load(hip, hip.context, _image(hip, image), None))


@api.function("hipLibraryLoadFromFile", sited=True)
def hipModuleLoad(hip: Hip, out: Ptr, name: Ptr) -> None:
    require(out)
    path = hip.process.path(hip.process.string(name))
    if not path.is_file():
        raise Probe(Code.FileNotFound, f"{path} is not a file")
    try:
        image = path.read_bytes()
    except OSError as error:
        raise Probe(Code.FileNotFound, f"cannot read {path}: {error.strerror}") from None
    hip.create(out, _load(hip, hip.context, image, str(path)))


@api.function("hipLibraryUnload", sited=True)
def hipModuleUnload(hip: Hip, handle: Ptr) -> None:
    hip.get(Module, handle).unload(hip)


@api.function("hipLibraryGetKernel", sited=True)
def hipModuleGetFunction(hip: Hip, out: Ptr, handle: Ptr, name: Ptr) -> None:
    require(out and name)
    hip.put(out, "Q", hip.get(Module, handle).function(hip, hip.process.string(name)).handle)


@api.function("hipLibraryGetKernelCount")
def hipModuleGetFunctionCount(hip: Hip, out: Ptr, handle: Ptr) -> None:
    hip.put(out, "I", len(hip.get(Module, handle).code))


@api.function(sited=True)
def hipModuleGetGlobal(hip: Hip, out: Ptr, out_size: Ptr, handle: Ptr, name: Ptr) -> None:
    address, size, _ = hip.get(Module, handle).variable(hip, hip.process.string(name))
    hip.put_any(out, "Q", address)
    hip.put_any(out_size, "Q", size)


@api.function(sited=True)
def hipGetSymbolAddress(hip: Hip, out: Ptr, symbol: Ptr) -> None:
    hip.put(out, "Q", variable(hip, symbol).start)


@api.function(sited=True)
def hipGetSymbolSize(hip: Hip, out: Ptr, symbol: Ptr) -> None:
    hip.put(out, "Q", variable(hip, symbol).size)


@api.function(sited=True)
def hipGetFuncBySymbol(hip: Hip, out: Ptr, symbol: Ptr) -> None:
    hip.put(out, "Q", function(hip, symbol, hip.context).handle)


@api.function("hipKernelNameRefByPtr")
def hipKernelNameRef(hip: Hip, handle: Ptr) -> int:
    try:
        return hip.session.constant(function(hip, handle, hip.context).kernel.name.encode())
    except Status:
        return 0
