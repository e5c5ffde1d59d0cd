"""Compares declared structs and enums with real C headers.

Each declaration becomes C expressions, such as `offsetof(dim3, y)`, with the values that we expect of them.
A generated program prints what the compiler makes of each.

Debian 12's headers are old, so a test lists the names that they lack. To check those too, set
WAVETANK_TEST_INCLUDE to the include folder of a newer ROCm.
"""

import ctypes
import os
import subprocess
import tempfile
from enum import Enum
from pathlib import Path

from support.tools import need_file, need_program
from wavetank.runtime.declarations import Struct, c_names

NEWER_INCLUDE = os.environ.get("WAVETANK_TEST_INCLUDE")


def declared(*modules):
    """The structs and enums that these modules define. Nameless structs are checked as members of others."""
    return [
        value
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Struct | Enum)
        if value.__module__ == module.__name__ and not name.startswith("_")
    ]


def _members(kind, prefix="", start=0):
    """The path, offset and size of each field, and of the fields of members whose types have no name."""
    for name, member_kind, *bits in kind._fields_:
        if bits:
            continue
        field = getattr(kind, name)
        offset = start + field.offset
        if name in getattr(kind, "_anonymous_", ()):
            yield from _members(member_kind, prefix, offset)
        elif not name.startswith("_"):
            yield prefix + name, offset, field.size
            if issubclass(member_kind, ctypes.Structure | ctypes.Union) and member_kind.__name__[0] == "_":
                yield from _members(member_kind, f"{prefix}{name}.", offset)


def _claims(declaration):
    """Triples: the names under which a claim can be left out, a C expression, and its value."""
    if issubclass(declaration, Enum):
        for name, spelling in c_names(declaration).items():
            yield {declaration.__name__, spelling}, spelling, declaration[name].value
        return
    name = declaration.__name__
    yield {name, f"sizeof({name})"}, f"sizeof({name})", ctypes.sizeof(declaration)
    for path, offset, size in _members(declaration):
        names = {name, f"{name}.{path}", f"{name}.{path.partition('.')[0]}"}
        yield names, f"offsetof({name}, {path})", offset
        yield names, f"sizeof((({name} *)0)->{path})", size
    for field, _, *bits in declaration._fields_:
        if bits:  # a bit field has no offset, so set it and see which of the first 64 bits change
            probe = f"({{ union {{ long long n; {name} s; }} u = {{0}}; u.s.{field} = -1; u.n; }})"
            mask = int.from_bytes(bytes(declaration(**{field: -1}))[:8], "little")
            yield {name, f"{name}.{field}"}, probe, mask


def evaluate(expressions, headers, include, flags=()):
    """The values of C expressions."""
    need_file(Path(include, headers[0]))
    lines = [f"#include <{header}>" for header in ("stddef.h", "stdio.h", *headers)]
    lines.append("int main(void) {")
    lines += [f'printf("%lld\\n", (long long)({expression}));' for expression in expressions]
    lines.append("}")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text("\n".join(lines))
        # Take only the API's own folder: beside it may be the headers of another system's C library.
        for name in {Path(header).parent.name for header in headers} - {""}:
            Path(folder, name).symlink_to(Path(include, name).absolute())
        command = [need_program("cc"), "-w", f"-I{folder}", *flags, source, "-o", Path(folder, "probe")]
        compiled = subprocess.run(command, capture_output=True, text=True)
        assert compiled.returncode == 0, compiled.stderr
        return [int(line) for line in subprocess.check_output([Path(folder, "probe")]).split()]


def disagreements(declarations, headers, *, include="/usr/include", without=(), flags=()):
    """A line for each size, offset or value that differs from the headers'.

    `without` names what these headers lack: a struct or an enum by its class's name, a field as
    `struct.field`, a size as `sizeof(struct)`, and an enum's member by its C name.
    """
    without = set(without)
    claims = [claim for declaration in declarations for claim in _claims(declaration)]
    unknown = without.difference(*(names for names, _, _ in claims))
    assert not unknown, f"not declared: {sorted(unknown)}"
    ours = [(expression, value) for names, expression, value in claims if names.isdisjoint(without)]
    theirs = evaluate([expression for expression, _ in ours], headers, include, flags)
    return [
        f"{expression} is {real}, but we declare {value}"
        for (expression, value), real in zip(ours, theirs, strict=True)
        if value != real
    ]
