"""Writes edits of descriptors and metadata into assembly source, as directives and keys of YAML."""

import re
from collections.abc import Mapping

from wavetank.repair.changes import Change
from wavetank.repair.document import Document
from wavetank.repair.edits import Edits
from wavetank.toolchain.assembly import is_descriptor_directive

_YAML_VALUE = r"\[[^\]]*\]|[^,}#]*[^,}#\s]"


def write_settings(document: Document, edits: Edits) -> list[Change]:
    """Only what directives and keys can say. The changes of a kernel that gets no edit are left out."""
    edited: set[str | None] = set()
    settings: list[tuple[str | None, Mapping[str, object]]] = [
        *edits.directives.items(),
        *edits.metadata.items(),
    ]
    for kernel, values in settings:
        for key, value in values.items():
            if _set(document, kernel, key, value):
                edited.add(kernel)
    for number, line in enumerate(document.lines):
        for kernel in set(line.labels).intersection(edits.align_entries):
            document.above[number].append(".p2align 8")
            edited.add(kernel)
    for kernel in edits.move_descriptors:
        if block := document.assembly.descriptors.get(kernel):
            document.above[block.start] += ['.pushsection .rodata,"a",@progbits', ".p2align 6"]
            document.after[block.stop].append(".popsection")
            edited.add(kernel)
    return [change for change in edits.changes if change.kernel in edited or None in edited]


def _set(document: Document, kernel: str | None, key: str, value: object) -> bool:
    """False if the source has no place for it. With no kernel, the key is one of the whole metadata."""
    part = document.assembly.part_for(kernel, key)
    if kernel and not part:
        return False
    if (number := document.assembly.find(key, part)) is not None:
        return _replace_value(document, number, key, value)
    if part and is_descriptor_directive(key):
        last = document.lines[part.stop - 1].text
        indent = last[: len(last) - len(last.lstrip())]
        document.above[part.stop].append(f"{indent}{key} {value}")
        return True
    return False


def _replace_value(document: Document, number: int, key: str, value: object) -> bool:
    written = ".+" if is_descriptor_directive(key) else _YAML_VALUE
    old = document.replaced.get(number, document.lines[number].statement)
    new = re.sub(rf"({re.escape(key)}(?::\s*|\s+))(?:{written})", lambda match: f"{match[1]}{value}", old)
    if new != old:
        document.replaced[number] = new
        return True
    if isinstance(value, list):  # one item on each of the next lines
        for at, item in enumerate(value, number + 1):
            document.replaced[at] = re.sub(r"\d+", str(item), document.lines[at].statement, count=1)
        return True
    return False
