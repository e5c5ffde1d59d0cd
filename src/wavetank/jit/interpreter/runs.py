"""Strings templates together along a kernel's code, and says which parts of it have been run most.

A *run* is an array of entries for consecutive instructions. The interpreter goes down it until a branch is
taken or the run ends, and the native loop then looks the next address up in the table. With probes, whose
code can depend on anything, nothing is shared: each entry is then a short block, traced for this kernel.
"""

import ctypes
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from wavetank.isa.decoder import MAX_SIZE
from wavetank.jit.block import START, Key
from wavetank.jit.interpreter.encoder import Encoder, TooLargeError, handlers_for, next_entry
from wavetank.jit.interpreter.handlers import RunEntry
from wavetank.jit.interpreter.templates import Template, Templates, template_of
from wavetank.jit.probe import Probe
from wavetank.jit.routines import Surroundings
from wavetank.jit.states import States
from wavetank.jit.table import EntryTable
from wavetank.jit.translator import Translator
from wavetank.semantics.mode import Mode

_LONGEST_RUN = 4096  # bytes of machine code
_START_NAME = b"start"  # stands for the bytes of the code that sets a wave's first registers
_LONGEST_BLOCK = 24  # instructions
_STEPS_TOGETHER = 16  # single instructions that are traced at one time
_ENTRY = np.dtype(RunEntry)


class Runs:
    """With `singly`, the wave goes back to the native loop after every instruction."""

    def __init__(
        self,
        translator: Translator,
        probes: Sequence[Probe],
        states: States,
        surroundings: Surroundings,
        *,
        singly: bool,
    ) -> None:
        self._translator = translator
        self._probes = probes
        self._states = states
        self._surroundings = surroundings
        self._singly = singly
        self._handlers = handlers_for(translator.kernel.wave_size, translator.host)
        self._blocks: dict[Key, tuple[Template, int]] = {}  # with their numbers of instructions
        self._runs: list[tuple[Mode, np.ndarray]] = []
        self._kept: list[object] = []  # everything that a wave may still be running
        self.table = EntryTable()

    @cached_property
    def _templates(self) -> Templates:
        return Templates(self._translator, self._handlers)

    def restart(self) -> None:
        """Forgets the runs, so that new ones can end where compiled code now begins."""
        self._kept += self.table, self._runs
        self.table = EntryTable()
        self._runs = []

    def heat(self) -> Counter[Key]:
        """How many instructions have been interpreted at each entry since the last `restart`."""
        heat: Counter[Key] = Counter()
        for mode, run in self._runs:
            # The last entry only leaves.
            for address, visits in zip(run["address"][:-1].tolist(), run["visits"].tolist(), strict=False):
                key = Key(address, mode)
                heat[key] += visits * (self._blocks[key][1] if key in self._blocks else 1)
        return heat

    def add(self, key: Key, compiled: EntryTable) -> list[Key]:
        """Puts a run that starts here in the table. `compiled` has the places to stop before.

        Gives the places of the new runs.
        """
        if not (self._probes or self._singly):
            self._add_instructions(self._templates, key, compiled)
            return [key]
        added: list[Key] = []
        while len(added) < (_STEPS_TOGETHER if self._singly else 1) and key.number not in self.table:
            template = self._block(key)
            following = self._following(key, template)
            self._add_run(key.mode, [template], [key.address, following], ())
            added.append(key)
            if not template.goes_on or template.targets:
                break
            key = Key(following, key.mode)
        return added

    def _following(self, key: Key, template: Template) -> int:
        return next_entry(self._translator.kernel, key, template.size)

    def _block(self, key: Key) -> Template:
        if key not in self._blocks:
            try:
                self._blocks[key] = self._trace(key, 1 if self._singly else _LONGEST_BLOCK)
            except TooLargeError:
                self._blocks[key] = self._trace(key, 1)
        return self._blocks[key][0]

    def _trace(self, key: Key, longest: int) -> tuple[Template, int]:
        translator = self._translator
        block = translator.block(key, self._probes, longest)
        encoder = Encoder(self._handlers, translator.kernel, block, self._states, self._surroundings)
        return template_of(encoder, block), len(block.keys)

    def _add_instructions(self, source: Templates, key: Key, compiled: EntryTable) -> None:
        first, mode = key
        if first == START:
            template = source.find(_START_NAME, 0, key) or source.trace(_START_NAME, 0, key)
            self._add_run(mode, [template], [START, self._following(key, template)], ())
            return
        code = self._translator.code.read(first, _LONGEST_RUN + MAX_SIZE)
        templates: list[Template] = []
        addresses = []
        targets = {first}
        is_sure = True  # that a wave which enters the run comes this far
        has_compiled = bool(compiled)
        address = first
        while address - first < _LONGEST_RUN:
            key = Key(address, mode)
            if has_compiled and templates and key.number in compiled:
                break
            if (found := source.find(code, address - first, key)) is None:
                if not is_sure:  # tracing costs more than coming back here would
                    break
                found = source.trace(code, address - first, key)
            templates.append(found)
            addresses.append(address)
            if found.targets:
                targets.update([address + each for each in found.targets])
                is_sure = is_sure and found.targets == (found.size,)
            address += found.size
            if not (found.goes_on or (found.size and address in targets)):
                break
        self._add_run(mode, templates, [*addresses, address], targets - {first})

    def _add_run(
        self,
        mode: Mode,
        templates: list[Template],
        addresses: list[int],
        entered_at: Sequence[int] | set[int],
    ) -> None:
        """`addresses` ends with where a wave goes on. It can be entered at its start and at `entered_at`."""
        words = [*[template.words for template in templates], self._handlers.ending(mode)]
        pointers = (ctypes.c_char_p * len(words))(*words)
        run = np.zeros(len(addresses), _ENTRY)
        run["words"] = np.frombuffer(memoryview(pointers), np.uintp)
        run["address"] = addresses
        self._kept.append(words)
        self._runs.append((mode, run))
        start = run.ctypes.data
        self.table.add(Key(addresses[0], mode).number, self._handlers.loop, start)
        for address in entered_at:
            position = bisect_left(addresses, address)
            if position < len(templates) and addresses[position] == address:
                self.table.add(
                    Key(address, mode).number, self._handlers.loop, start + position * ctypes.sizeof(RunEntry)
                )
