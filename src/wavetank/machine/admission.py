"""Whether the device has room for another cluster of a dispatch, beside those that came before it."""

from math import prod

from wavetank.devices.sharing import fit_together
from wavetank.machine.job import Job


class Admission:
    def __init__(self, active: list[Job]) -> None:
        self.active = active
        self.scratch_dispatches: int | None = None

    def allows(self, job: Job) -> bool:
        if job.error or not job.unstarted:
            return False
        if job.overtaken:
            return True
        if job.resident >= job.plan.geometry.resident:
            return False
        if len(self.active) == 1:
            return True
        if not job.resident and self.lacks_scratch(job):
            return False
        # Earlier dispatches have taken all the room that they can use, whether or not it has records yet.
        residents = []
        for other in self.active[: self.active.index(job) + 1]:
            geometry = other.plan.geometry
            count = other.resident + (other is job)
            if other is not job and (count or not self.lacks_scratch(other)):
                count = min(count + other.unstarted, geometry.resident)
            if count:
                residents.append((geometry.fit, count * prod(geometry.layout.cluster)))
        return fit_together(residents)

    def lacks_scratch(self, job: Job) -> bool:
        if self.scratch_dispatches is None or not job.plan.geometry.layout.scratch:
            return False
        holders = sum(1 for other in self.active if other.resident and other.plan.geometry.layout.scratch)
        return holders >= self.scratch_dispatches
