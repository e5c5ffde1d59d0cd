"""The kinds of file that `build` and `fix` write."""

import re

from wavetank import files
from wavetank.objects import containers, elf

# A line that starts with a directive, or with an instruction of the scalar or vector unit.
_ASSEMBLY_LINE = re.compile(
    rb"^[ \t]*(\.(amd\w+|text|section|globl|include|macro|set|p2align)\b|[sv]_\w+\s)", re.M
)


def _is_gpu_code(head: bytes) -> bool:
    return elf.is_amdgpu(memoryview(head)) or head.startswith((containers.BUNDLE, containers.COMPRESSED))


def is_assembly(head: bytes) -> bool:
    return b"\0" not in head and bool(_ASSEMBLY_LINE.search(head))


CODE_OBJECT = files.Kind("an AMD GPU code object", _is_gpu_code)
