"""Code objects and the files that hold them.

`find` walks a file's `containers` (bundles, archives, host binaries), and gives an `Entry` for each code
object without reading it. Opening one gives a `CodeObject`, whose parts are each parsed on first use: the
`elf` tables, their `layout` in memory, `symbols`, `metadata`, each kernel's `descriptor`, and `debug`
information.

Files may be damaged or hostile. A reader works around what it can and records a `Defect`, so that checks can
go on, and `limits` bounds the work that a small file can ask for.
"""

from wavetank.objects.code_object import CodeObject
from wavetank.objects.descriptor import Descriptor
from wavetank.objects.elf import Defect
from wavetank.objects.entry import Entry
from wavetank.objects.files import Input, NoGpuCodeError, WrongTargetError, find, select
from wavetank.objects.image import Image
from wavetank.objects.kernel import Kernel
from wavetank.objects.layout import Segment
from wavetank.objects.metadata import Argument, KernelMetadata, Metadata
from wavetank.objects.names import NameNotFoundError, demangle, matching, resolve
from wavetank.objects.registers import EntryRegister, entry_registers
from wavetank.objects.symbols import Relocation, Symbol

__all__ = [
    "Argument",
    "CodeObject",
    "Defect",
    "Descriptor",
    "Entry",
    "EntryRegister",
    "Image",
    "Input",
    "Kernel",
    "KernelMetadata",
    "Metadata",
    "NameNotFoundError",
    "NoGpuCodeError",
    "Relocation",
    "Segment",
    "Symbol",
    "WrongTargetError",
    "demangle",
    "entry_registers",
    "find",
    "matching",
    "resolve",
    "select",
]
