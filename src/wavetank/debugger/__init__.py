"""Stops a dispatch anywhere, shows its state, and runs it either way. docs/debug.md is the manual.

From the bottom up: `execution` runs the program through the engine and keeps its history; `inspection` reads
a stopped wave; `control` decides where to stop; `session` is the API; and `console` and `adapter` are the two
front ends.
"""

from wavetank.debugger.control.breakpoints import Breakpoint, Watchpoint
from wavetank.debugger.control.stops import Reason, Stop
from wavetank.debugger.execution.subjects import Captured, Launch, Subject
from wavetank.debugger.inspection.frames import Frame
from wavetank.debugger.inspection.threads import Thread
from wavetank.debugger.inspection.values import Value
from wavetank.debugger.session import Debugger

__all__ = [
    "Breakpoint",
    "Captured",
    "Debugger",
    "Frame",
    "Launch",
    "Reason",
    "Stop",
    "Subject",
    "Thread",
    "Value",
    "Watchpoint",
]
