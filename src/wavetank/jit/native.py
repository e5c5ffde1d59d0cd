"""Compiles a function for its host, through the disk cache, and loads it into this process."""

import itertools
import threading
from collections.abc import Callable, Hashable
from enum import Enum
from functools import cache

import llvmlite.binding as llvm

from wavetank import cache as disk
from wavetank.jit.function import NAME, Function
from wavetank.jit.host import Host

_LIBRARY_NUMBERS = itertools.count()
_LOCK = threading.RLock()


class Effort(Enum):
    """How hard LLVM works on a function."""

    QUICK = 0  # for long code that may run only once
    GOOD = 1  # the translator has already done what LLVM's own passes would
    BEST = 2  # for the small routines that every kernel shares


class Code:
    """Loaded code. It stays mapped for as long as this object lives."""

    def __init__(self, library: llvm.ResourceTracker) -> None:
        self._library = library
        self.address: int = library[NAME]


@cache
def _initialise() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


@cache
def _machine(host: Host, effort: Effort) -> llvm.TargetMachine:
    _initialise()
    level = 0 if effort is Effort.QUICK else 2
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
    machine = _machine(host, effort)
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


def load(function: Function, effort: Effort, resolve: Callable[[Hashable], int]) -> Code:
    """`resolve` gives the address of each thing that the function calls."""
    text = function.module()
    with _LOCK:
        # The text is the key, so no change to wavetank can leave a stale entry.
        key = repr((llvm.llvm_version_info, function.host, effort.name, text)).encode()
        if (image := disk.get(key)) is None:
            image = _compile(text, function.host, effort)
            disk.put(key, image)
        library = llvm.JITLibraryBuilder().add_object_img(image).add_current_process().export_symbol(NAME)
        for callee, name in function.imports.items():
            library.import_symbol(name.removeprefix("@"), resolve(callee))
        return Code(library.link(_linker(), f"code{next(_LIBRARY_NUMBERS)}"))
