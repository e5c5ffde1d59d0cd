"""Lists a stretch of machine code as assembly, with each instruction's address and words in a comment.

Libraries have millions of instructions, so a line is made once for each distinct encoding, with a hole for
the address. Branch targets and labels are filled in afterwards.
"""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import accumulate
from operator import itemgetter

from wavetank.isa.decoder import MAX_SIZE, Decoder
from wavetank.isa.instruction import Instruction
from wavetank.isa.printer import text
from wavetank.isa.stencils import Stencils

_COLUMN = 58
_MAX_KNOWN = 1 << 18
_HEX_WIDTH = 9  # characters that `_hex` gives each dword

# A plain tuple, for speed.
# An instruction's size, its line with a hole for the address, and the instruction if it is a direct branch.
_Line = tuple[int, str, Instruction | None]


def _head(statement: str) -> str:
    return f"\t{statement.ljust(_COLUMN)} ; "


def _hex(code: bytes) -> str:
    """The whole dwords, each in nine characters with a space at the end of all but the last."""
    words = array("I", code[: len(code) & ~3])
    words.byteswap()
    return words.tobytes().hex(" ", 4)


def _directive(code: bytes) -> str:
    if len(code) % 4:
        return ".byte " + ", ".join(f"{byte:#04x}" for byte in code)
    return ".long " + ", ".join("0x" + word for word in _hex(code).split())


def data_lines(data: bytes, address: int) -> Iterator[str]:
    """Bytes that are not code, on one line if they repeat one word."""
    if len(data) > 16 and data == data[:4] * (len(data) // 4):
        yield f"{_head(f'.fill {len(data) // 4}, 4, 0x{_hex(data[:4])}')}{address:06x}"
        return
    for offset in range(0, len(data), 16):
        yield f"{_head(_directive(data[offset : offset + 16]))}{address + offset:06x}"


class Lister:
    """Remembers the text of each encoding, since compiled code repeats them heavily."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._known: dict[bytes, _Line] = {}
        self._stencils = Stencils(decoder.target)
        self._branches = lru_cache(1 << 14)(self._before_label)

    def lines(
        self,
        code: bytes,
        address: int,
        labels: Mapping[int, str],
        notes: Callable[[list[int]], Iterable[tuple[int, str]]] = lambda _: (),
    ) -> list[str]:
        """`labels` names addresses in the code; other branch targets get a label made from their address.

        `notes` is given every instruction's address, and gives back lines to put before some, by index.
        """
        found = self._split(code)
        *addresses, _ = accumulate(map(itemgetter(0), found), initial=address)
        lines = [pattern % here for (_, pattern, _), here in zip(found, addresses, strict=True)]

        def index_of(place: int) -> int | None:
            index = bisect_left(addresses, place)
            return index if index < len(addresses) and addresses[index] == place else None

        names = dict(labels)
        branches = [(index, branch) for index, (_, _, branch) in enumerate(found) if branch]
        for index, branch in branches:
            goal = branch.branch_target(addresses[index])
            assert goal is not None
            if index_of(goal) is None:
                lines[index] += f"  to {goal:#x}"
            else:
                label = names.setdefault(goal, f".L{goal:x}")
                lines[index] = _head(self._branches(branch) + label) + lines[index].partition(" ; ")[2]
        # Each goes in front of what is already there, so labels end up first.
        for index, note in notes(addresses):
            lines[index] = f"{note}\n{lines[index]}"
        for place, name in names.items():
            if (labelled := index_of(place)) is not None:
                lines[labelled] = f"{name}:\n{lines[labelled]}"
        return lines

    def _split(self, code: bytes) -> list[_Line]:
        """A line for each instruction. Most are known already, by their first four or eight bytes."""
        lookup = self._known.get
        words = _hex(code)
        found = []
        offset = 0
        end = len(code)
        while offset < end:
            line = (
                lookup(code[offset : offset + 4])
                or lookup(code[offset : offset + 8])
                or self._line(code, offset, words)
            )
            found.append(line)
            offset += line[0]
        return found

    def _before_label(self, branch: Instruction) -> str:
        return text(branch, self._decoder.target, "@").removesuffix("@")

    def _line(self, code: bytes, offset: int, words: str) -> _Line:
        """`words` is `_hex(code)`."""
        head = code[offset : offset + MAX_SIZE]
        known = self._known
        if line := known.get(head[:12]):
            return line
        if len(known) >= _MAX_KNOWN:
            known.clear()
            self._stencils.clear()
        word = int.from_bytes(head, "little")
        forms = self._decoder.match(word)
        statement = self._stencils.text(forms, word)
        branch = None
        remembered = True
        if not statement or (size := forms[0].layout.size) > len(head):
            instruction = self._decoder.decode(head, 0)
            if instruction is None:
                return 4, _head(_directive(head[:4])) + "%06x: not an instruction", None
            size = instruction.size
            traits = instruction.opcode.traits
            # What follows a scale prefix can make it part of a longer instruction.
            remembered = "scale_prefix" not in traits
            if "direct" in traits:
                branch = instruction
            elif remembered and not instruction.stray:
                self._stencils.learn(forms, word, instruction)
            statement = self._stencils.text(forms, word) or text(instruction, self._decoder.target)
            if instruction.stray:
                return size, f"{_head(_directive(head[:size]))}%06x: {statement}, with stray bits", None
        first = offset // 4 * _HEX_WIDTH
        line = size, f"{_head(statement)}%06x: {words[first : first + size // 4 * _HEX_WIDTH - 1]}", branch
        if remembered:
            known[head[:size]] = line
        return line
