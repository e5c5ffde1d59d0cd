"""The system calls that Python's own modules lack, and files in memory that other processes can map."""

import ctypes
import mmap
import os

from wavetank.findings import UnsupportedError
from wavetank.machine.pages import NO_RESERVE

PAGE = 4096
OUR_FILES = "memfd:wavetank"  # in the name that /proc gives a `sparse_file`
_MFD_CLOEXEC = 1
_MAP_FAILED = -1

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_ssize_t
libc.mmap.argtypes = [ctypes.c_size_t] * 6
libc.munmap.argtypes = [ctypes.c_size_t] * 2
libc.madvise.argtypes = [ctypes.c_size_t] * 3


def map_file(descriptor: int, offset: int, size: int, address: int = 0, *, writable: bool = True) -> int:
    """Maps it shared, at exactly `address` if that is given, and returns where it is."""
    access = mmap.PROT_READ | mmap.PROT_WRITE if writable else mmap.PROT_READ
    placed: int = libc.mmap(address, size, access, mmap.MAP_SHARED | NO_RESERVE, descriptor, offset)
    if placed == _MAP_FAILED or address not in (0, placed):
        if placed != _MAP_FAILED:
            libc.munmap(placed, size)
        raise UnsupportedError("there is no room for the memory to share with the program; raise `ulimit -v`")
    libc.madvise(placed, size, mmap.MADV_DONTDUMP)
    return placed


def sparse_file(size: int, name: str = "wavetank") -> int:
    """It is in memory, and in no folder. Other processes of this user open it through `path_of`."""
    descriptor: int = libc.memfd_create(name.encode(), _MFD_CLOEXEC)  # conda's Python has no os.memfd_create
    if descriptor < 0:
        raise UnsupportedError(f"cannot make memory to share: {os.strerror(ctypes.get_errno())}")
    try:
        os.fchmod(descriptor, 0o600)
        os.ftruncate(descriptor, size)
    except OSError as error:
        os.close(descriptor)
        raise UnsupportedError(f"cannot make memory to share: {error.strerror}; lift `ulimit -f`") from None
    return descriptor


def path_of(descriptor: int) -> str:
    return f"/proc/{os.getpid()}/fd/{descriptor}"
