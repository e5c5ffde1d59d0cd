"""The one scanner of assembly text: its lines, labels and statements, and the blocks that describe kernels.

Comments are first replaced with spaces, so that each character keeps its line and column. All else is read
from that bare text. Nothing is evaluated: the lines of a macro are seen once, where it is defined, and both
arms of a condition are seen. `is_computed` tells a caller when that is not good enough.

Lines are numbered from 0, and may end in LF, CRLF or CR.
"""

import re
from collections.abc import Iterator
from enum import Enum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

_BOM = "\ufeff"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_STRING_OR_COMMENT = re.compile(
    r"""
      "(?:\\.|[^"\\\r\n])*"?              # a string, in which nothing starts a comment
    | '\\?[^\r\n]'                        # a character
    | /\*.*?(?:\*/|\Z)
    | ;[^\r\n]*
    | //[^\r\n]*
    | \#(?:\\\r?\n|[^\r\n])*              # a line for the preprocessor, or a comment in YAML
    """,
    re.S | re.X,
)
_NAME = r'"[^"]*"|[^\s:\[,=]+'  # generous, since a macro may build one, as in \name\()_end
_LABEL = re.compile(rf"({_NAME})[ \t]*:(?!:)[ \t]*")
_COMPUTED = re.compile(r"\.(?:if\w*|macro|rept|irpc?|include)\b")
_SECTION = re.compile(r"\.(?:(?:push)?section\s+(?P<named>.*)|(?P<standard>text|rodata|data|bss)\b)")
_EXECUTABLE_FLAG = re.compile(r'"\w*x\w*"')
_INSTRUCTION_OR_MACRO = re.compile(r"(?![\w.$\\@]+\s*=)[A-Za-z_\\]")  # and no assignment
_WORDS = re.compile(r"\.(?:long|int|4byte|quad|8byte)\b")
_YAML_ITEM = re.compile(r"\s*- ")
_YAML_SYMBOL = re.compile(r"""\.symbol:\s*["']?([^\s,"'}]+)""")


class BlockKind(Enum):
    """By the directive that opens it."""

    DESCRIPTOR = ".amdhsa_kernel"
    METADATA = ".amdgpu_metadata"
    V2_DESCRIPTOR = ".amd_kernel_code_t"
    V2_METADATA = ".amd_amdgpu_hsa_metadata"
    PAL_METADATA = ".amdgpu_pal_metadata"

    @property
    def end(self) -> str:
        return f".end_{self.value[1:]}"


_OPENS = {kind.value: kind for kind in BlockKind}


class Block(NamedTuple):
    """Lines of settings between two directives."""

    kind: BlockKind
    name: str  # of the kernel, for a descriptor
    start: int  # the line that opens it
    stop: int  # the line that closes it, or the number of lines if none does

    @property
    def body(self) -> range:
        return range(self.start + 1, self.stop)


class SourceLine(NamedTuple):
    text: str  # as it was written, with its line end
    start: int  # of its statement, past any labels
    stop: int  # of its statement, before any comment
    labels: tuple[str, ...]  # those that it defines in an executable section
    makes_code: bool  # it may make instructions

    @property
    def statement(self) -> str:
        return self.text[self.start : self.stop]

    @property
    def ending(self) -> str:
        return self.text[len(self.text.rstrip("\r\n")) :]


class Assembly:
    def __init__(self, text: str) -> None:
        self.bom = _BOM if text.startswith(_BOM) else ""
        self._text = text.removeprefix(_BOM)
        self.bare: list[str] = _LINE.findall(_STRING_OR_COMMENT.sub(_blanked, self._text))

    @cached_property
    def written(self) -> list[str]:
        """The lines as they are, comments included."""
        return _LINE.findall(self._text)

    def statement(self, number: int) -> str:
        """A line without its labels and comments."""
        bare = self.bare[number]
        _, start = _labels(bare)
        return bare[start:].rstrip()

    def directives(self, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        """The statements that start with a pattern."""
        for number, bare in enumerate(self.bare):
            if pattern.search(bare) and (match := pattern.match(self.statement(number))):
                yield match

    @property
    def is_computed(self) -> bool:
        """Whether it has macros, conditions or includes, so that only an assembler knows what it says."""
        return any(self.directives(_COMPUTED))

    @cached_property
    def lines(self) -> list[SourceLine]:
        settings = {number for block in filter(self.is_closed, self.blocks) for number in block.body}
        executable = True
        found = []
        for number, (text, bare) in enumerate(zip(self.written, self.bare, strict=True)):
            if number in settings:  # a key of YAML is no label, and a field's name is no instruction
                start = _indentation(bare)
                found.append(SourceLine(text, start, max(start, len(bare.rstrip())), (), False))
                continue
            labels, start = _labels(bare)
            statement = bare[start:].rstrip()
            executable = _is_executable_after(statement, executable)
            code = _INSTRUCTION_OR_MACRO.match(statement) or (executable and _WORDS.match(statement))
            stop = start + len(statement)
            found.append(SourceLine(text, start, stop, labels if executable else (), bool(code)))
        return found

    @cached_property
    def blocks(self) -> list[Block]:
        found: list[Block] = []
        opened: Block | None = None
        for number, bare in enumerate(self.bare):
            if "amd" not in bare or not (words := self.statement(number).split(maxsplit=1)):
                continue
            directive, *operands = words
            if opened and directive == opened.kind.end:
                found.append(opened._replace(stop=number))
                opened = None
            elif not opened and (kind := _OPENS.get(directive)):
                name = "".join(operands).strip('"')
                if kind is BlockKind.V2_DESCRIPTOR:  # it is the start of the kernel's code
                    name = self._last_symbol(range(found[-1].stop if found else 0, number + 1))
                opened = Block(kind, name, number, len(self.bare))
        return [*found, opened] if opened else found

    def is_closed(self, block: Block) -> bool:
        return block.stop < len(self.bare)

    def _last_symbol(self, numbers: range) -> str:
        """The last label in these lines that is not a local one."""
        for number in reversed(numbers):
            labels, _ = _labels(self.bare[number])
            for label in reversed(labels):
                if not label.startswith(".L"):
                    return label
        return ""

    @cached_property
    def descriptors(self) -> dict[str | None, range]:
        """By kernel, the lines of its .amdhsa_kernel block, but for the one that closes it."""
        blocks = (block for block in self.blocks if block.kind is BlockKind.DESCRIPTOR)
        return {block.name: range(block.start, block.stop) for block in blocks if self.is_closed(block)}

    @cached_property
    def metadata_entries(self) -> dict[str | None, range]:
        """By kernel, the lines of its item in amdhsa.kernels."""
        entries: dict[str | None, range] = {}
        for block in self.blocks:
            if block.kind is BlockKind.METADATA:
                for first, stop in pairwise([*self._kernel_items(block), block.stop]):
                    if symbol := _YAML_SYMBOL.search("".join(self.bare[first:stop])):
                        entries[symbol[1].removesuffix(".kd")] = range(first, stop)
        return entries

    def _kernel_items(self, block: Block) -> Iterator[int]:
        """The lines that start an item of amdhsa.kernels. Those indented further are of inner lists."""
        in_kernels = False
        indent = None
        for number in block.body:
            if "amdhsa.kernels" in self.bare[number]:
                in_kernels = True
            elif in_kernels and (item := _YAML_ITEM.match(self.bare[number])):
                indent = indent or item.end()
                if item.end() == indent:
                    yield number

    def part_for(self, kernel: str | None, key: str) -> range | None:
        """The lines in which a kernel's directive or metadata key belongs."""
        return (self.descriptors if is_descriptor_directive(key) else self.metadata_entries).get(kernel)

    def find(self, key: str, within: range | None = None) -> int | None:
        """The first line that has a directive or a metadata key."""
        pattern = re.compile(rf"{re.escape(key)}\b")
        numbers = within or range(len(self.bare))
        return next((number for number in numbers if pattern.search(self.bare[number])), None)


def is_descriptor_directive(key: str) -> bool:
    """As opposed to a key of the metadata."""
    return key.startswith(".amdhsa_")


def uncommented(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """The matches that do not start inside a comment. It scans only as far as the last that is asked for."""
    tokens = _STRING_OR_COMMENT.finditer(text)
    token = next(tokens, None)
    for match in pattern.finditer(text):
        while token and token.end() <= match.start():
            token = next(tokens, None)
        if not token or token.start() >= match.start():
            yield match


def _blanked(match: re.Match[str]) -> str:
    token = match[0]
    if token[0] in "\"'":
        return token
    if "\n" in token or "\r" in token:
        return re.sub(r"[^\r\n]", " ", token)
    return " " * len(token)


def _indentation(bare: str) -> int:
    return len(bare) - len(bare.lstrip(" \t"))


def _labels(bare: str) -> tuple[tuple[str, ...], int]:
    """The labels at the start of a line, and the column after them."""
    names = []
    column = _indentation(bare)
    while label := _LABEL.match(bare, column):
        names.append(label[1].strip('"'))
        column = label.end()
    return tuple(names), column


def _is_executable_after(statement: str, executable: bool) -> bool:
    """Whether the current section is. To go back to an earlier one is taken to go back to the code."""
    if section := _SECTION.match(statement):
        operands = section["named"] or section["standard"] or ""
        return "text" in operands or bool(_EXECUTABLE_FLAG.search(operands))
    return executable or statement in (".popsection", ".previous")
