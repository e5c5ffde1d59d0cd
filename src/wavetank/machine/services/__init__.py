"""What the host does for running kernels: printf, assert, the device heap and grid synchronisation.

A kernel finds each service through a hidden argument. `session` fills those in when a dispatch starts. A wave
that needs an answer, for HIP's printf or for malloc, puts a packet in the `hostcall` buffer and spins, and
the scheduler has it answered between turns. OpenCL's printf only appends to the `printf_buffer`, which is
read when the dispatch ends. Both go through `formatting` to the dispatch's `transcript`.
"""

from wavetank.machine.services.session import Services, Session, slots_of
from wavetank.machine.services.transcript import STDERR, STDOUT, Screen, Sink, as_text

__all__ = ["STDERR", "STDOUT", "Screen", "Services", "Session", "Sink", "as_text", "slots_of"]
