"""A capture on the command line: the options that apply to it, and what is shown and saved."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from click.core import ParameterSource

from wavetank import files
from wavetank.api.capture import sparse
from wavetank.api.replay import Replay
from wavetank.cli import npy, policy
from wavetank.findings import InputError
from wavetank.machine.memory import Mapping

_TYPES = {"half": "f2", "float": "f4", "double": "f8"} | {
    sign + name: f"{sign or 'i'}{size}"
    for name, size in (("char", 1), ("short", 2), ("int", 4), ("long", 8))
    for sign in ("", "u")
}


def settings(context: click.Context, *others: str) -> dict[str, Any]:
    """The keywords for `Capture.restore`. Any other option that was given, but `others`, is an error."""
    given = {}
    for option in context.command.params:
        name = option.name or ""
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE and context.params[name] != ():
            if name in ("checks", "threads", "seed", "max_instructions"):
                given[name] = context.params[name]
            elif name not in ("file", *policy.NAMES, *others):
                what = "arguments" if isinstance(option, click.Argument) else option.opts[-1]
                raise click.UsageError(f"a capture has its own kernel, device and launch; leave out {what}")
    return given


def arrays(replay: Replay) -> dict[int, np.ndarray]:
    """Only OpenCL's metadata has types. Other arrays are shown as words."""
    found = {}
    for position, array in replay.arrays.items():
        dtype = np.dtype(_TYPES.get(replay.kernel.parameters[position].type_name.removesuffix("*"), "u4"))
        found[position] = array if len(array) % dtype.itemsize else array.view(dtype)
    return found


def save(replay: Replay, folder: Path) -> None:
    named = {folder / f"arg{position}.npy": array for position, array in arrays(replay).items()}
    named |= {folder / f"{address:#x}.npy": each.contents() for address, each in replay.memory.items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot save to {folder}: {error.strerror}") from None
    for path in named:  # so that none is replaced unless all can be
        files.check(path, npy.KIND)
    for path, array in named.items():
        files.write(path, _parts(array), npy.KIND)


def _parts(array: np.ndarray) -> Iterator[files.Part]:
    """Untouched pages are not read, and stay holes in the file."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    yield header.getvalue()
    written = 0
    for offset, piece in sparse.runs(Mapping(0, array.nbytes, array.ctypes.data, False, "", array)):
        yield files.Hole(offset - written)
        yield piece.data
        written = offset + len(piece)
    yield files.Hole(array.nbytes - written)
