"""A client process, seen from outside: its memory, its files and its threads."""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wavetank.findings import UnsupportedError
from wavetank.runtime.forwarder.wire import Gone
from wavetank.runtime.linux import PAGE, libc

_VECTOR = struct.Struct("=2Q").pack
_LONGEST_STRING = 1 << 20
_FUTEX, _FUTEX_WAITS = "202", (0, 9)  # FUTEX_WAIT and FUTEX_WAIT_BITSET
_PAGEMAP_CHUNK = 1 << 16  # entries, each of 8 bytes
_PRESENT_OR_SWAPPED = 3 << 62
_TERMINALS = {4, 5, *range(136, 144)}  # major device numbers: consoles and serial lines, /dev/tty, /dev/pts

for _function in (libc.process_vm_readv, libc.process_vm_writev):
    _function.restype = ctypes.c_ssize_t
    _vectors: list[Any] = [ctypes.c_char_p, ctypes.c_size_t]
    _function.argtypes = [ctypes.c_int, *_vectors, *_vectors, ctypes.c_size_t]


class BadAddress(Exception):
    """The client cannot itself read or write there."""

    def __init__(self, address: int, access: str) -> None:
        self.address = address
        super().__init__(f"cannot {access} the program's memory at {address:#x}")


class Region(NamedTuple):
    start: int
    end: int
    access: str
    offset: int
    path: str


class Process:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._folder = Path(f"/proc/{pid}")

    def _transfer(self, function: Any, local: int, remote: int, size: int) -> None:
        while size:
            done = function(self.pid, _VECTOR(local, size), 1, _VECTOR(remote, size), 1, 0)
            if done <= 0:
                number = ctypes.get_errno()
                if number == errno.ESRCH:
                    raise Gone
                if number in (errno.EPERM, errno.ENOSYS):
                    raise UnsupportedError(
                        "this system does not let exec use process_vm_readv on the program"
                    )
                raise BadAddress(remote, "read" if function is libc.process_vm_readv else "write")
            local, remote, size = local + done, remote + done, size - done

    def read_into(self, local: int, address: int, size: int) -> None:
        self._transfer(libc.process_vm_readv, local, address, size)

    def write_from(self, local: int, address: int, size: int) -> None:
        self._transfer(libc.process_vm_writev, local, address, size)

    def read(self, address: int, size: int) -> bytes:
        if size > PAGE:  # before allocating for a size that may be nonsense
            self.read((address + size - 1) % (1 << 64), 1)
        buffer = ctypes.create_string_buffer(size)
        self.read_into(ctypes.addressof(buffer), address, size)
        return buffer.raw

    def write(self, address: int, data: bytes) -> None:
        buffer = ctypes.create_string_buffer(data, len(data))
        self.write_from(ctypes.addressof(buffer), address, len(data))

    def get(self, address: int, layout: str) -> tuple[Any, ...]:
        """`layout` is for the struct module, with C's alignment."""
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def put(self, address: int, layout: str, *values: Any) -> None:
        self.write(address, struct.pack(layout, *values))

    def string(self, address: int) -> str:
        data = b""
        while b"\0" not in data:
            if len(data) > _LONGEST_STRING:
                raise BadAddress(address, "find the end of a string in")
            data += self.read(address + len(data), PAGE - (address + len(data)) % PAGE)
        return os.fsdecode(data.partition(b"\0")[0])

    def _text(self, name: str) -> str:
        try:
            return os.fsdecode((self._folder / name).read_bytes())
        except OSError:
            return ""

    def path(self, name: str) -> Path:
        """A path as the client means it."""
        return (self._folder / "cwd").resolve() / name

    def _link(self, name: str) -> str:
        try:
            return str((self._folder / name).readlink())
        except OSError:
            return ""

    @property
    def program(self) -> str:
        """The file that it runs, or nothing once it has ended."""
        return self._link("exe")

    def mapped_file(self, span: range) -> str:
        """The file of a region that has exactly these bounds. It is far quicker than `regions`."""
        return self._link(f"map_files/{span.start:x}-{span.stop:x}")

    def _status(self, descriptor: int) -> os.stat_result | None:
        try:
            return (self._folder / f"fd/{descriptor}").stat()
        except OSError:
            return None

    def file(self, descriptor: int) -> tuple[int, int] | None:
        """What tells the file, pipe or device behind a descriptor from all others."""
        status = self._status(descriptor)
        return (status.st_dev, status.st_ino) if status else None

    def is_terminal(self, descriptor: int) -> bool:
        status = self._status(descriptor)
        return bool(status and stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) in _TERMINALS)

    def page_faults(self) -> int:
        """Of all its threads so far. See proc_pid_stat(5)."""
        fields = self._text("stat").rpartition(")")[2].split()
        return int(fields[7]) + int(fields[9]) if fields else 0

    def has_touched(self, address: int, size: int) -> bool | None:
        """Whether any of these pages is in its page tables, or None if those cannot be read."""
        first, last = address // PAGE, (address + size - 1) // PAGE
        try:
            with (self._folder / "pagemap").open("rb", buffering=0) as file:
                for page in range(first, last + 1, _PAGEMAP_CHUNK):
                    entries = os.pread(file.fileno(), 8 * min(_PAGEMAP_CHUNK, last + 1 - page), 8 * page)
                    if not entries:
                        return None
                    if (np.frombuffer(entries, np.uint64) & _PRESENT_OR_SWAPPED).any():
                        return True
        except OSError:
            return None
        return False

    def environment(self) -> dict[str, str]:
        """As it was when the program started."""
        return {
            name: value for name, _, value in (s.partition("=") for s in self._text("environ").split("\0"))
        }

    def regions(self) -> list[Region]:
        regions = []
        for line in self._text("maps").split("\n")[:-1]:
            span, access, offset, _, _, *path = line.split(maxsplit=5)
            start, end = (int(bound, 16) for bound in span.split("-"))
            regions.append(Region(start, end, access, int(offset, 16), "".join(path)))
        return regions

    def has_active_thread(self, but: Collection[int]) -> bool:
        """Whether any other thread does more than wait, with no time limit, for another of its threads."""
        for task in self._folder.glob("task/*"):
            if int(task.name) not in but:
                call = self._text(f"task/{task.name}/syscall").split()
                waits = call[:1] == [_FUTEX] and int(call[2], 16) & 0x7F in _FUTEX_WAITS
                if not waits or int(call[4], 16):
                    return True
        return False
