"""The interpreter's words for single instructions, shared between kernels and kept between runs.

An instruction is traced against a stand-in for its kernel, which notes every fact that the definition asks
for. The words then serve for the same bytes in any kernel of which those facts hold too. Most ask for none.
The templates that a code object has used are saved under its digest, so a second run traces nothing.
"""

import ctypes
import pickle
import weakref
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
import zstandard

from wavetank import cache as disk
from wavetank.jit import native
from wavetank.jit.block import START, Block, Key
from wavetank.jit.interpreter.encoder import Encoder, Handlers
from wavetank.jit.interpreter.handlers import ADDRESS
from wavetank.jit.routines import Surroundings
from wavetank.jit.states import States
from wavetank.jit.translator import MachineCode, Reports, Translator
from wavetank.objects import Kernel

_SIZES = (4, 8, 12, 16, 20)  # bytes that an instruction can have. None is the beginning of another
_MOST_IN_MEMORY = 1 << 18
_FEWEST_TO_SAVE = 16  # new ones. Fewer are traced sooner than a file is written

Fact = tuple[
    str | tuple[str], object
]  # a kernel's attribute, or in a tuple its descriptor's field, and the value


@dataclass(frozen=True, eq=False)
class Conditions:
    """What a template's words depend on, beyond the instruction's bytes and mode."""

    facts: tuple[Fact, ...] = ()
    reports: Reports = field(default_factory=Reports)


class Template(NamedTuple):
    words: bytes
    pointer: int  # to the words
    size: int  # bytes of machine code
    goes_on: bool  # to the next instruction, without leaving the interpreter
    targets: tuple[int, ...]  # where else a wave can go in the same mode, relative to the instruction
    vgprs: int = 0  # that the kernel must have
    conditions: Conditions | None = None


def template_of(encoder: Encoder, block: Block, size: int, following: int) -> Template:
    words = encoder.encode(following)
    start = block.key
    targets = tuple([key.address - start.address for key in encoder.targets if key.mode == start.mode])
    return Template(words, pointer_to(words), size, encoder.goes_on, targets)


def pointer_to(words: bytes) -> int:
    return ctypes.cast(words, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


# By mode, and then by the instruction's bytes. One that depends on where it is has its address there too.
Index = dict[int, dict[bytes | tuple[bytes, int], tuple[Template, ...]]]


@cache
def _in_memory(_setting: Hashable) -> Index:
    return {}


_interned: dict[Hashable, Conditions] = {}


def _conditions(facts: tuple[Fact, ...], reports: Reports) -> Conditions | None:
    """Equal ones are the same object, so that a kernel has to test each only once."""
    if not (facts or reports.faults or reports.marks):
        return None
    key = facts, tuple(reports.faults.items()), tuple(reports.stops.items()), tuple(reports.marks.items())
    return _interned.setdefault(key, Conditions(facts, reports))


class _NotingDescriptor(NamedTuple):
    kernel: Kernel
    facts: dict[str | tuple[str], object]

    def __getitem__(self, name: str) -> int:  # type: ignore[override]
        value = self.facts[name,] = self.kernel.descriptor[name]
        return value


class _NotingKernel:
    """Stands in for a kernel, and keeps every answer that it gives."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.facts: dict[str | tuple[str], object] = {}
        # Templates are kept apart by these two, so they need no noting.
        self.target = kernel.target
        self.wave_size = kernel.wave_size

    def __getattr__(self, name: str) -> Any:
        if name == "descriptor":
            return _NotingDescriptor(self._kernel, self.facts)
        value = self.facts[name] = getattr(self._kernel, name)
        return value


class Templates:
    """Gives those of one kernel."""

    def __init__(self, translator: Translator, words_of: Handlers) -> None:
        self._translator = translator
        self._kernel = translator.kernel
        self._vgprs = translator.kernel.total_vgprs
        self._handlers = words_of
        setting = translator.target.id, words_of.wave_size, translator.strict, translator.host
        self._shared = _in_memory(setting)
        self._shelf = _shelf_of(translator.code, setting)
        self._verdicts: dict[Conditions | None, bool] = {None: True}

    def find(self, code: bytes, offset: int, key: Key) -> Template | None:
        """A ready one for the instruction at `key`, whose bytes are at `offset` in `code`."""
        if (used := self._shelf.index.get(key.mode)) and (
            found := self._search(used, code, offset, key.address)
        ):
            return found[1]
        if (shared := self._shared.get(key.mode)) and (
            found := self._search(shared, code, offset, key.address)
        ):
            self._shelf.add(key.mode, *found)
            return found[1]
        return None

    def _search(
        self, index: dict[Any, tuple[Template, ...]], code: bytes, offset: int, address: int
    ) -> tuple[bytes | tuple[bytes, int], Template] | None:
        for name in _names(code, offset, address):
            for template in index.get(name, ()):
                verdict = self._verdicts.get(template.conditions)
                if template.vgprs <= self._vgprs and (self._test(template) if verdict is None else verdict):
                    return name, template
        return None

    def _test(self, template: Template) -> bool:
        conditions = template.conditions
        assert conditions
        kernel = self._kernel
        holds = all(
            value == (kernel.descriptor[name[0]] if isinstance(name, tuple) else getattr(kernel, name))
            for name, value in conditions.facts
        )
        self._verdicts[conditions] = holds = holds and self._translator.adopt(conditions.reports)
        return holds

    def trace(self, code: bytes, offset: int, key: Key) -> Template:
        """Makes one where `find` has none."""
        kernel = _NotingKernel(self._kernel)
        traced = self._translator.alone(key, cast(Kernel, kernel))
        block = traced.block
        following = self._kernel.start if key.address == START else block.end
        encoder = Encoder(self._handlers, self._kernel, block, States(), Surroundings())
        template = template_of(encoder, block, block.end - key.address, following)
        if key.address == START:
            del kernel.facts["start"]  # the run's next entry says where that is
        elif not template.size:  # no instruction
            return template
        conditions = _conditions(tuple(kernel.facts.items()), traced.reports)
        template = template._replace(vgprs=block.vgprs, conditions=conditions)
        encoding = code if key.address == START else code[offset : offset + template.size]
        # What follows a scale prefix can make it part of a longer instruction.
        instruction = self._translator.decode(key.address)
        is_prefix = instruction and "scale_prefix" in instruction.opcode.traits
        only_here = traced.holds_an_address or is_prefix
        name = (encoding, key.address) if only_here else encoding
        shared = self._shared.setdefault(key.mode, {})
        if len(shared) > _MOST_IN_MEMORY:
            shared.clear()
        if not only_here:
            shared[name] = (*shared.get(name, ()), template)
        self._shelf.add(key.mode, name, template)
        self._shelf.traced += 1
        return template


def _names(code: bytes, offset: int, address: int) -> Iterator[bytes | tuple[bytes, int]]:
    for size in _SIZES:
        yield code[offset : offset + size]
    for size in _SIZES:
        yield code[offset : offset + size], address


class _Shelf:
    """The templates that one code object has used, in this run or an earlier one."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self.index: Index = {}
        self.traced = 0  # in this run
        if stored := disk.get(key):
            self._unpack(stored)

    def add(self, mode: int, name: bytes | tuple[bytes, int], template: Template) -> None:
        index = self.index.setdefault(mode, {})
        index[name] = (*index.get(name, ()), template)

    def save(self) -> None:
        """Each address among the words is replaced by its number in a list of the routines' digests."""
        if self.traced < _FEWEST_TO_SAVE:
            return
        entries = [
            (mode, name, template)
            for mode, index in self.index.copy().items()
            for name, templates in index.copy().items()
            for template in templates
        ]
        words = np.frombuffer(bytearray().join(template.words for _, _, template in entries), np.uint64)
        is_address = words >= ADDRESS
        addresses, numbers = np.unique(words[is_address], return_inverse=True)
        words[is_address] = numbers.astype(np.uint64) | np.uint64(ADDRESS)
        digests = [native.code_at(word ^ ADDRESS).digest for word in addresses.tolist()]
        rows = [(mode, name, len(template.words), template[2:]) for mode, name, template in entries]
        disk.put(self._key, zstandard.compress(pickle.dumps((digests, words.tobytes(), rows)), 1))

    def _unpack(self, stored: bytes) -> None:
        digests, packed, rows = pickle.loads(zstandard.decompress(stored))
        routines = [routine for digest in digests if (routine := native.reload(digest))]
        if len(routines) < len(digests):
            return
        _in_use.update(routines)
        words = np.frombuffer(bytearray(packed), np.uint64)
        is_address = words >= ADDRESS
        addresses = np.array([ADDRESS | routine.address for routine in routines], np.uint64)
        words[is_address] = addresses[words[is_address] ^ np.uint64(ADDRESS)]
        relocated = words.tobytes()
        offset = 0
        for mode, name, length, rest in rows:
            own = relocated[offset : offset + length]
            self.add(mode, name, Template(own, pointer_to(own), *rest))
            offset += length


_in_use: set[native.Code] = set()  # routines that stored templates call
_shelves: weakref.WeakKeyDictionary[MachineCode, dict[Hashable, _Shelf]] = weakref.WeakKeyDictionary()


def _shelf_of(code: MachineCode, setting: Hashable) -> _Shelf:
    shelves = _shelves.setdefault(code, {})
    if setting not in shelves:
        shelves[setting] = shelf = _Shelf(disk.key_of("templates", code.digest, setting))
        weakref.finalize(code, shelf.save)
    return shelves[setting]
