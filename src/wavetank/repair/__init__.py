"""Repairs for what the static rules find. docs/fix.md describes them.

`binary` and `source` each run the same loop: check, repair the first kind of fault, and check again. What to
change is decided by `container` for the file, `abi` for descriptors and metadata, and `planning` for the
code. A binary is then written by `linker`, and a source through `document`.
"""

from wavetank.repair.changes import Change, Options, RefusedError

__all__ = ["Change", "Options", "RefusedError"]
