"""One turn of one cluster on a host thread, with translation as it is needed."""

from wavetank.findings import Error
from wavetank.jit.block import Key
from wavetank.jit.runner import Event
from wavetank.machine import faults
from wavetank.machine.cluster import ClusterState
from wavetank.machine.job import Job
from wavetank.machine.memory import Memory
from wavetank.machine.safepoints import GUARD
from wavetank.semantics.mode import Mode


def take_turn(job: Job, record: ClusterState, memory: Memory, budget: int) -> Event:
    """Raises only what a signal's handler does: a failure becomes the job's error."""
    header = record.header
    header.finished = header.clock_readings = 0
    try:
        # Translating on the way must not change the schedule, so it does not end the turn.
        while (
            event := job.session.run(record, budget)
            if job.session
            else record.run(memory.table, budget - header.instructions)
        ) is Event.UNTRANSLATED:
            GUARD.safepoint()
            record.program.translate(Key(record.current.pc, Mode(record.current.mode)))
        if header.incident_count:
            faults.collect(job, record, memory)
        if event is Event.PAUSED:
            for wave in record.live_waves():
                record.program.improve(Key(wave.pc, Mode(wave.mode)))
        elif event is Event.FAULT:
            raise faults.explain(job, record, memory)
    except Exception as error:
        job.error = job.error or (error if isinstance(error, Error) else faults.internal(job, error))
        return Event.FAULT
    return event
