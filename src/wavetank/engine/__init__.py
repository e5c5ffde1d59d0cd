"""The one path that every launch takes, whoever asks: Python, HIP, HSA, Triton, a replay or the debugger.

A front end describes the launch as a `Launch`. `Engine.plan` checks that against the device, `Engine.job`
adds the arguments and the plugins' native code, and the job is then run, or submitted to a stream.
"""

from wavetank.engine.engine import Checks, Engine, Options
from wavetank.engine.launch import Launch, Segments

__all__ = ["Checks", "Engine", "Launch", "Options", "Segments"]
