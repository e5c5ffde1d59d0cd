"""A stand-in for a full disk."""

import resource
from contextlib import contextmanager


@contextmanager
def file_size_limit(size):
    """Writes past this many bytes of any file fail."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
