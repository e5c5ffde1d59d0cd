"""The data in an object, and where the addresses of data go when code grows.

A linked file does not say which symbol an address was meant for. Compilers fold the constant of `g[i - 1000]`
into the address of `g`, which may then lie in any section or in none. So all data moves by the same amount
where that can be arranged, and every address of data with it, wherever it points. Only data among the code
can be forced apart from the rest. Then each address must be that of a symbol, or the repair is refused.
"""

from collections.abc import Iterator

from wavetank.objects import descriptor, elf
from wavetank.repair.changes import RefusedError
from wavetank.repair.references import References, count_within, describe
from wavetank.repair.splice import Moves, Rank


class DataMoves:
    """A `Mover` that knows which addresses are of data. `stored` are those that the loader relocates."""

    def __init__(self, references: References, moves: Moves, stored: dict[int, int]) -> None:
        self._references = references
        self._moves = moves
        self._code = references.code
        self._users = {target: origin for origin, target in references.to_data.items()}
        for place, target in stored.items():
            if references.is_data(target):
                self._users[target] = place
            elif not references.may_be_jumped_to(target):
                raise RefusedError(
                    f"the address stored at {place:#x} leads into the code, where nothing jumps: "
                    "it may be one of data with an offset; fix the assembly instead"
                )
        starts = [*(piece.start for piece in references.pieces), *self._section_starts()]
        self._shifts = {moves.moved(start) - start for start in starts}
        # With no data to be meant for, an address outside the code stays as far from the first section.
        self._shifts = self._shifts or {moves.parts[0].address - moves.parts[0].section.address}
        if self._users and len(self._shifts) > 1:
            self._require_symbols()

    def moved(self, address: int, rank: Rank = Rank.BEFORE) -> int:
        if rank is Rank.BEFORE and address in self._users and len(self._shifts) == 1:
            return address + next(iter(self._shifts))
        return self._moves.moved(address, rank)

    def _section_starts(self) -> Iterator[int]:
        """Of the sections with data. Descriptors do not count, unless one's address is taken."""
        descriptors = {kernel.descriptor_address for kernel in self._code.kernels.values()}
        for section, _, _ in self._moves.parts:
            span = range(section.address, section.address + section.size)
            unused = [address for address in descriptors if address in span and address not in self._users]
            if not section.flags & elf.SHF_EXECINSTR and len(span) > len(unused) * descriptor.SIZE:
                yield section.address

    def _require_symbols(self) -> None:
        sections = set(self._section_starts())
        for target, origin in self._users.items():
            if target not in sections and not self._references.is_named(target):
                raise RefusedError(
                    "data among the code must move apart from other data, and no symbol says which the "
                    f"address at {describe(self._code, origin)} was meant for; fix the assembly instead"
                )
        targets = sorted(self._users)
        for piece in self._references.pieces:
            if not count_within(targets, piece):
                raise RefusedError(
                    f"the data among the code at {describe(self._code, piece.start)} must move apart from "
                    "other data, and may be reached by a distance from that; fix the assembly instead"
                )
