"""Stops a dispatch anywhere, shows its state, and runs it either way. docs/debug.md is the manual.

From the bottom up: `native` and `code` run waves exactly; `timeline` records and replays them; `dispatch`
schedules one dispatch; `threads`, `symbols` and `expressions` read its state; `session` is the API; and
`console` and `adapter` are the two front ends.
"""

from wavetank.debugger.breakpoints import Breakpoint, Watchpoint
from wavetank.debugger.frames import Frame
from wavetank.debugger.session import Debugger
from wavetank.debugger.stops import Reason, Stop
from wavetank.debugger.subjects import Captured, Launch, Subject
from wavetank.debugger.threads import Thread
from wavetank.debugger.values import Value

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
