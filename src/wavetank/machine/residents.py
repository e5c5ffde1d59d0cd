"""What is on a device at one moment. The dispatcher changes it, and deadlock detection reads it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from wavetank.machine.admission import Admission
from wavetank.machine.cluster import ClusterState
from wavetank.machine.job import Job
from wavetank.machine.memory import Memory
from wavetank.machine.queues import Queue


class Task(NamedTuple):
    """A record, and the job whose clusters it runs."""

    job: Job
    record: ClusterState

    def age(self) -> tuple[int, int]:
        """Hardware starts clusters in this order."""
        return self.job.dispatch.id, self.record.header.index


@dataclass(eq=False)
class Residents:
    """Each task is in exactly one of `running`, `working` and `waiting`."""

    memory: Memory
    queues: list[Queue] = field(default_factory=list)
    active: list[Job] = field(default_factory=list)  # at the heads of their queues
    running: set[Task] = field(default_factory=set)  # in a turn
    working: deque[Task] = field(default_factory=deque)
    waiting: list[Task] = field(default_factory=list)  # last seen to spin or block, oldest first
    # The host threads that wait for the device, each with the test that ends its wait.
    hosts: dict[int, Callable[[], bool]] = field(default_factory=dict)
    admission: Admission = field(init=False)

    def __post_init__(self) -> None:
        self.admission = Admission(self.active)
