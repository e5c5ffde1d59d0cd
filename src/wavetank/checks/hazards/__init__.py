"""Searches a kernel for the sequences in `isa.hazards`, which hardware does not keep apart by itself."""

from wavetank.checks.hazards.search import violations

__all__ = ["violations"]
