"""What the host does for running kernels: printf, assert, the device heap and grid synchronisation."""

from wavetank.machine.services.session import Services, Session, slots_of
from wavetank.machine.services.transcript import STDERR, STDOUT, Screen, Sink, as_text

__all__ = ["STDERR", "STDOUT", "Screen", "Services", "Session", "Sink", "as_text", "slots_of"]
