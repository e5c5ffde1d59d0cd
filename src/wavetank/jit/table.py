"""The hash table through which native code finds the translation of an address and mode.

It uses open addressing, with 0 as the key of an empty slot. Python fills it, and `runner` searches it.
"""

import ctypes

from wavetank.jit.records import Entries, Entry

# 2**64 over the golden ratio. A key times this has the first slot to try in its upper half.
HASH = 0x9E37_79B9_7F4A_7C15
_FIRST_SIZE = 64


class EntryTable:
    """One thread adds while others read, so a key is written last, and outgrown tables are kept."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[int, int]] = {}  # by key: the function, and the block's number in it
        self._tables: list[ctypes.Array[Entry]] = []
        self._grow(_FIRST_SIZE)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: int) -> bool:
        return key in self._entries

    def add(self, key: int, function: int, block: int) -> None:
        # Another thread may read a slot at any moment, so only its function may ever change.
        _, earlier_block = self._entries.get(key, (function, block))
        if earlier_block != block:
            return
        if 2 * len(self._entries) >= len(self._tables[-1]):
            self._grow(4 * len(self._tables[-1]))
        _insert(self._tables[-1], key, function, block)
        self._entries[key] = function, block

    def _grow(self, size: int) -> None:
        table = (Entry * size)()
        for key, (function, block) in self._entries.items():
            _insert(table, key, function, block)
        self._tables.append(table)
        self.view = Entries(ctypes.addressof(table), size - 1)


def _insert(table: "ctypes.Array[Entry]", key: int, function: int, block: int) -> None:
    slot = key * HASH >> 32
    while (entry := table[slot % len(table)]).key not in (0, key):
        slot += 1
    entry.code = function
    entry.block = block
    entry.key = key
