"""Captures: one dispatch with its code and its memory, in a file that replays on another machine.

This package records them and defines the file. `api.replay` makes a device from one.
"""

from wavetank.api.capture.file import is_capture
from wavetank.api.capture.recorder import Recorder

__all__ = ["Recorder", "is_capture"]
