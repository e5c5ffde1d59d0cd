"""Holds kernels to one tier of execution."""

from contextlib import contextmanager

import pytest

from wavetank.jit import compiler, program

TIERS = ("interpreted", "compiled")


@contextmanager
def only(tier):
    """For kernels that are first launched inside."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(program, "BREAK_EVEN", 0 if tier == "compiled" else 1 << 40)
        patch.setattr(compiler.Compiler, "_load_stored", lambda *_: None)
        yield
