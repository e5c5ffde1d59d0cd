"""C++ names as people write them."""

import re

MANGLED = 8192  # the longest name taken: the demangler recurses once for each level of a type
DEMANGLED = 1 << 20
BACK_REFERENCE = re.compile(r"(?<=S)[0-9A-Z]{1,3}(?=_)")


def demangle(name: str) -> str:
    """The C++ spelling of a mangled name. Any other name, or an absurdly large one, comes back unchanged."""
    if not name.startswith("_Z") or len(name) > MANGLED:
        return name
    # Each back-reference can double the result, and the demangler has no limit. So they are let in a few at
    # a time, the rest pointing at the name's first parts, for as long as the result stays small.
    cuts = [reference.start() for reference in BACK_REFERENCE.finditer(name)]
    size = len(name)
    allowed = 0
    while True:
        allowed += (DEMANGLED // size).bit_length() - 1  # the doublings that there is room for
        if allowed >= len(cuts):
            return _demangled(name) or name
        rest = BACK_REFERENCE.sub(lambda reference: "0" * len(reference[0]), name[cuts[allowed] - 1 :])
        size = len(_demangled(name[: cuts[allowed] - 1] + rest) or "")
        if not 0 < size <= DEMANGLED // 2:
            return name


def _demangled(name: str) -> str | None:
    import pycxxfilt

    try:
        return pycxxfilt.demangle(name)
    except ValueError:
        return None
