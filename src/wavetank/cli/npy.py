"""Arrays in NumPy's file format: what `--save` writes and `@` reads.

The format has no names for bfloat16 and the 8-bit floats. An array of those is stored as records with one
unsigned field that is named after the type. NumPy loads that too, and `.view()` gives the type back.
"""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from wavetank import files
from wavetank.findings import InputError

SMALL_FLOATS = {"bf16": "bfloat16", "fp8": "float8_e4m3fn", "bf8": "float8_e5m2"}
KIND = files.Kind("a .npy file", lambda head: head.startswith(np.lib.format.MAGIC_PREFIX))


def small_float(name: str) -> np.dtype:
    import ml_dtypes

    dtype: np.dtype = np.dtype(getattr(ml_dtypes, name))
    return dtype


def _record(dtype: np.dtype) -> np.dtype:
    return np.dtype([(dtype.name, f"u{dtype.itemsize}")])


def load(path: Path) -> np.ndarray:
    """In the host's byte order and in C's order of elements."""
    try:
        with path.open("rb") as file:
            stored = np.lib.format.read_array(file)
    except (OSError, ValueError, EOFError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path} as a .npy file: {reason}") from None
    array = np.array(stored, stored.dtype.newbyteorder("="), order="C", copy=None)
    field = array.dtype.names[0] if array.dtype.names else ""
    if field in SMALL_FLOATS.values() and array.dtype == _record(small_float(field)):
        return array.view(small_float(field))
    return array


def header(array: np.ndarray) -> bytes:
    """In version 1.0 of the format."""
    written = io.BytesIO()
    np.lib.format.write_array_header_1_0(written, np.lib.format.header_data_from_array_1_0(array))
    return written.getvalue()


def _contents(array: np.ndarray) -> list[bytes | memoryview]:
    if array.dtype.name in SMALL_FLOATS.values():
        array = array.view(_record(array.dtype))
    try:
        head = header(array)
    except ValueError:  # a record's fields need a later version, which only write_array can choose
        whole = io.BytesIO()
        np.lib.format.write_array(whole, array)
        return [whole.getbuffer()]
    return [head, array.reshape(-1).view(np.uint8).data]


def argument_path(folder: Path, position: int) -> Path:
    return folder / f"arg{position}.npy"


def prepare(folder: Path, paths: Iterable[Path], inputs: Sequence[Path] = ()) -> None:
    """Makes the folder and checks the paths in it, so that no file is replaced unless all can be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot save to {folder}: {error.strerror}") from None
    for path in paths:
        files.check(path, KIND, inputs)


class Saver:
    """Writes array N of a launch as FOLDER/argN.npy."""

    def __init__(self, folder: Path, positions: Iterable[int], inputs: Iterable[Path]) -> None:
        self._paths = {position: argument_path(folder, position) for position in positions}
        self._inputs = list(inputs)
        prepare(folder, self._paths.values(), self._inputs)  # now, so that no run is wasted

    def save(self, arrays: Mapping[int, np.ndarray]) -> None:
        for position, array in arrays.items():
            files.write(self._paths[position], _contents(array), KIND, self._inputs)
