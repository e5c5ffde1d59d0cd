"""Where an assembly file writes each descriptor and metadata entry, which its line table does not say."""

import re
from dataclasses import replace
from itertools import pairwise

from wavetank import toolchain
from wavetank.findings import Finding, Source
from wavetank.findings.text import encodable

_DESCRIPTOR = re.compile(r"""\s*\.amdhsa_kernel\s+"?([^\s"]+)""")
_SYMBOL = re.compile(r"""\.symbol:\s*["']?([^\s,"'}]+)""")
_ITEM = re.compile(r"\s*- ")


class Listing:
    def __init__(self, file: str) -> None:
        self._file = encodable(file)
        self._lines = lines = toolchain.read_text(file).split("\n")
        self._descriptors: dict[str | None, range] = {}
        self._entries: dict[str | None, range] = {}
        items: list[int] = []
        name, start, indent = None, 0, None
        for number, line in enumerate(lines):
            if match := _DESCRIPTOR.match(line):
                name, start = match[1], number
            elif ".end_amdhsa_kernel" in line:
                self._descriptors[name] = range(start, number)
            elif "amdhsa.kernels" in line:
                indent = 0
            elif indent is not None and (item := _ITEM.match(line)) and item.end() == (indent or item.end()):
                indent = item.end()
                items.append(number)
        for first, stop in pairwise([*items, len(lines)]):
            if match := _SYMBOL.search("\n".join(lines[first:stop])):
                self._entries[match[1].removesuffix(".kd")] = range(first, stop)

    def find(self, kernel: str | None, key: str) -> tuple[int | None, range | None]:
        """The line of a directive or a metadata key, from 0, and the lines of the kernel's block for it."""
        part = (self._descriptors if key.startswith(".amdhsa_") else self._entries).get(kernel)
        lines = part or (() if kernel else range(len(self._lines)))
        pattern = re.compile(rf"^[^;#]*{re.escape(key)}\b")
        return next((number for number in lines if pattern.search(self._lines[number])), None), part

    def located(self, finding: Finding) -> Finding:
        """A finding about a whole kernel, moved to the directive or key that its details name."""
        if finding.address is not None:
            return finding
        key = str(finding.details.get("key", ""))
        in_descriptor = key.startswith(".amdhsa_") or (not key and finding.rule.startswith("descriptor"))
        part = (self._descriptors if in_descriptor else self._entries).get(finding.kernel)
        if key:
            number = next((n for n in part or range(len(self._lines)) if key in self._lines[n]), None)
        else:
            number = None
        if number is None and part and not finding.rule.startswith("elf"):
            number = part.start
        return finding if number is None else replace(finding, source=Source(self._file, number + 1))
