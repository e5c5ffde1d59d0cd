"""A finding as text for people, with the source lines and instructions that it points to."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

import click

from wavetank.findings.finding import Finding, Place
from wavetank.findings.sources import source_line
from wavetank.findings.text import LONGEST, near, one_line, shortened

COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_CONTEXT = 8  # instructions shown beside those that play a part


def render(
    finding: Finding, *, colour: bool = False, name: Callable[[str], str] = str, notes: Iterable[str] = ()
) -> str:
    """`name` spells the kernel's name, and `notes` are added at the end."""
    return "\n".join(_Excerpt(finding, colour).lines(name, notes))


class _Excerpt:
    def __init__(self, finding: Finding, colour: bool) -> None:
        self.finding = finding
        self.colour = colour
        address = finding.address
        self.main = Place(
            finding.label, -1 if address is None else address, finding.instruction, finding.source
        )
        marked = [*finding.related, self.main]
        taken = {place.address for place in marked}
        shown = [place for place in finding.context if place.address not in taken]
        if len(shown) > _CONTEXT:
            shown = shown[: _CONTEXT // 2] + shown[-_CONTEXT // 2 :]
        self.places = sorted([*marked, *shown], key=lambda place: place.address)
        self.texts = {place.source: source_line(place.source) for place in self.places if place.source}
        self.code = [place for place in self.places if place.address >= 0]
        # The disassembly would only repeat the lines of an assembly file.
        self.assembly = all(map(self._is_own_source, self.code))
        self.sourced = [
            place
            for place in (self.places if self.assembly else marked)
            if place.source and self.texts[place.source] is not None
        ]
        margins = [str(place.source.line) for place in self.sourced if place.source]
        margins += [f"{place.address:#x}" for place in self.code if not self.assembly]
        self.margin = max(map(len, ["  ", *margins]))

    def lines(self, name: Callable[[str], str], notes: Iterable[str]) -> Iterator[str]:
        finding = self.finding
        head = self._paint(f"{finding.severity}[{finding.rule}]", COLOURS[finding.severity])
        yield head + self._paint(f": {one_line(finding.message)}", None)
        parts = [
            finding.kernel and f"kernel {shortened(name(finding.kernel))}",
            finding.target,
            finding.file and near(finding.file) + (f"({finding.member})" if finding.member else ""),
        ]
        if finding.source and finding.file and near(finding.source.file) == near(finding.file):
            parts.pop()
        if self.assembly and finding.address is not None:
            parts.append(f"at {finding.address:#x}")
        where = ", ".join(filter(None, parts))
        if finding.source:
            yield self._pointer("-->", near(str(finding.source)))
        yield from self._source()
        if where:
            yield self._pointer(":::" if finding.source else "-->", where)
        if not self.assembly:
            yield from self._disassembly()
        if finding.count > 1:
            yield from self._note("note", f"this stands for {finding.count:,} occurrences")
        for note in (*finding.notes, *notes):
            yield from self._note("note", note)
        if finding.hardware:
            yield from self._note("on hardware", finding.hardware)
        yield from self._note("help", finding.help)

    def _is_own_source(self, place: Place) -> bool:
        text = place.source and self.texts[place.source]
        mnemonic = (place.instruction or "?").split()[0].removesuffix("_e32").removesuffix("_e64")
        return bool(text and mnemonic in text and place.source and place.source.file[-2:] in (".s", ".S"))

    def _source(self) -> Iterator[str]:
        first = self.finding.source and self.finding.source.file
        located = [(place.source, place) for place in self.sourced if place.source]
        located.sort(key=lambda pair: (pair[0].file != first, pair[0].file, pair[0].line))
        for file, in_file in groupby(located, lambda pair: pair[0].file):
            previous = None
            for number, pairs in groupby(in_file, lambda pair: pair[0].line):
                on_line = list(pairs)
                if previous is None:
                    if file != first:
                        yield self._pointer(":::", near(str(on_line[0][0])))
                    yield self._row("", "")
                elif number > previous + 1:
                    yield self._paint("...", "blue")
                previous = number
                text = self.texts[on_line[0][0]] or ""
                yield self._row(str(number), shortened(_expanded(text)))
                for source, place in on_line:
                    # Columns count bytes. Without one, the whole line is meant.
                    before = text.encode()[: max(source.column - 1, 0)].decode(errors="ignore")
                    start = len(_expanded(before if source.column else text[: -len(text.lstrip())]))
                    length = (
                        1 if source.column and not self.assembly else len(_expanded(text).rstrip()) - start
                    )
                    yield from self._underline(place, min(start, LONGEST), min(length, LONGEST - start))
            yield self._row("", "")

    def _disassembly(self) -> Iterator[str]:
        yield self._row("", "")
        previous = None
        for address, places in groupby(self.code, lambda place: place.address):
            here = list(places)
            if previous is not None and address > previous:
                yield self._paint("...", "blue")
            previous = address + here[0].size
            text = one_line(here[0].instruction or "?")
            yield self._row(f"{address:#x}", text)
            for place in here:
                yield from self._underline(place, 0, len(text))
        yield self._row("", "")

    def _underline(self, place: Place, start: int, length: int) -> Iterator[str]:
        if place is self.main or place in self.finding.related:
            mark, colour = ("^", COLOURS[self.finding.severity]) if place is self.main else ("-", "blue")
            marks = f"{mark * max(length, 1)} {one_line(place.label)}".rstrip()
            yield self._row("", " " * start + self._paint(marks, colour))

    def _row(self, margin: str, text: str) -> str:
        return f"{self._paint(f'{margin:>{self.margin}} |', 'blue')} {text}".rstrip()

    def _pointer(self, arrow: str, text: str) -> str:
        return f"{' ' * self.margin}{self._paint(arrow, 'blue')} {one_line(text)}"

    def _note(self, kind: str, text: str) -> Iterator[str]:
        yield f"{' ' * self.margin} {self._paint('=', 'blue')} {self._paint(kind, None)}: {one_line(text)}"

    def _paint(self, text: str, colour: str | None) -> str:
        return click.style(text, fg=colour, bold=True) if self.colour else text


def _expanded(text: str) -> str:
    return one_line(text.expandtabs(4))
