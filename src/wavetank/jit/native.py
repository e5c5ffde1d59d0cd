"""Compiles a function for its host, through the disk cache, and loads it into this process."""

import hashlib
import itertools
import pickle
import threading
from collections.abc import Callable, Hashable
from enum import Enum
from functools import cache
from weakref import WeakValueDictionary

import llvmlite.binding as llvm

from wavetank import cache as disk
from wavetank.jit.function import NAME, Function
from wavetank.jit.host import Host

_LIBRARY_NUMBERS = itertools.count()
_LOCK = threading.RLock()


class Effort(Enum):
    """How hard LLVM works on a function."""

    QUICK = 0  # for the routines that cold code calls
    GOOD = 1  # the translator has already done what LLVM's own passes would
    BEST = 2  # for the small routines that every kernel shares


class Code:
    """Loaded code. It stays mapped for as long as this object lives."""

    def __init__(self, library: llvm.ResourceTracker, digest: bytes, callees: list["Code"]) -> None:
        self._library = library
        self._callees = callees
        self.digest = digest  # of its text and of all that it calls. `reload` takes it
        self.address: int = library[NAME]


_BY_DIGEST: WeakValueDictionary[bytes, Code] = WeakValueDictionary()
_BY_ADDRESS: WeakValueDictionary[int, Code] = WeakValueDictionary()


@cache
def _initialise() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


@cache
def _machine(host: Host, level: int) -> llvm.TargetMachine:
    _initialise()
    target = llvm.Target.from_triple(host.triple)
    return target.create_target_machine(
        host.cpu, host.features, level, reloc="pic", codemodel="small", jit=True
    )


@cache
def _linker() -> llvm.LLJIT:
    _initialise()
    # The older linker maps an object's sections one by one, and aborts if they land over 2 GiB apart.
    return llvm.create_lljit_compiler(use_jit_link=True)


def _compile(text: str, host: Host, effort: Effort) -> bytes:
    machine = _machine(host, 0 if effort is Effort.QUICK else 2)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        if effort is Effort.BEST:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()  # turns variables into registers
        passes.run(module, builder)
        return bytes(machine.emit_object(module))


def load(function: Function, effort: Effort, resolve: Callable[[Hashable], Code]) -> Code:
    """`resolve` gives the code of each thing that the function calls."""
    text = function.module()
    callees = {name.removeprefix("@"): resolve(callee) for callee, name in function.imports.items()}
    imports = {name: callee.digest for name, callee in callees.items()}
    # The text is the key, so no change to wavetank can leave a stale entry.
    key = llvm.llvm_version_info, function.host, effort.name, imports, text
    digest = hashlib.sha256(repr(key).encode()).digest()
    with _LOCK:
        if code := reload(digest):
            return code
        image = _compile(text, function.host, effort)
        disk.put(digest, pickle.dumps((image, imports)))
        return _link(image, digest, callees)


def reload(digest: bytes) -> Code | None:
    """Code that was compiled before, if the cache still has it and all that it calls."""
    with _LOCK:
        if code := _BY_DIGEST.get(digest):
            return code
        if (stored := disk.get(digest)) is None:
            return None
        image, imports = pickle.loads(stored)
        callees = {name: callee for name, each in imports.items() if (callee := reload(each))}
        return _link(image, digest, callees) if len(callees) == len(imports) else None


def code_at(address: int) -> Code:
    return _BY_ADDRESS[address]


def _link(image: bytes, digest: bytes, callees: dict[str, Code]) -> Code:
    library = llvm.JITLibraryBuilder().add_object_img(image).add_current_process().export_symbol(NAME)
    for name, callee in callees.items():
        library.import_symbol(name, callee.address)
    code = Code(library.link(_linker(), f"code{next(_LIBRARY_NUMBERS)}"), digest, list(callees.values()))
    _BY_DIGEST[digest] = _BY_ADDRESS[code.address] = code
    return code
