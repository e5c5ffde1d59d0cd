"""What a function or a command costs."""

import os
import subprocess
import time
from typing import NamedTuple


class Cost(NamedTuple):
    wall: float  # seconds
    cpu: float  # seconds, with the processes that it waited for
    memory: float  # MiB, of the largest process


def cost(*command, quiet=False, **options):
    """Runs a command, which must succeed. Its output is dropped, and with `quiet` its messages too.

    `options` are Popen's, and may send either somewhere else.
    """
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL if quiet else None}
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), **streams | options)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def cpu_time(work, *args):
    start = time.process_time()
    work(*args)
    return time.process_time() - start
