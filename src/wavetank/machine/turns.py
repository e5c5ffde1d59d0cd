"""One turn of one cluster on a host thread, with translation and the host's services as they are needed."""

from wavetank.findings import Error
from wavetank.jit.block import Key
from wavetank.jit.program import Program
from wavetank.jit.runner import Event
from wavetank.machine import faults
from wavetank.machine.cluster import ClusterState
from wavetank.machine.memory import Memory, Table
from wavetank.machine.residents import Task
from wavetank.machine.safepoints import GUARD
from wavetank.machine.services import Session
from wavetank.semantics.mode import Mode

# Looking up a member of an enum takes as long as a call.
_UNTRANSLATED = Event.UNTRANSLATED
_FAULT = Event.FAULT


def take_turn(task: Task, memory: Memory, event: Event | None = None) -> Event:
    """Raises only what a signal's handler does: a failure becomes the job's error. `event` is as in `run`."""
    job, record = task
    try:
        if job.session:
            event = _run_with_services(task, job.session, memory)
        else:
            event = run(record, job.program, memory.table, event)
        review(task, event, memory)
    except Exception as error:
        job.error = job.error or (error if isinstance(error, Error) else faults.internal(job, error))
        return _FAULT
    return event


def _run_with_services(task: Task, session: Session, memory: Memory) -> Event:
    while True:
        with session.in_kernel():
            event = run(task.record, task.job.program, memory.table)
        if not serve(task, event):
            return event


def run(record: ClusterState, program: Program, table: Table, event: Event | None = None) -> Event:
    """Runs native code until it has something to tell other than that code is missing.

    `event` is what the native loop returned, if the caller has already entered it in this turn.
    """
    if event is None:
        if program.is_hot:
            program.improve()
        event = record.run(program, table)
    header = record.header
    while event is _UNTRANSLATED:
        GUARD.safepoint()
        wave = record.current
        program.translate(Key(wave.pc, Mode(wave.mode)), record.dispatch.clusters * len(record.waves))
        event = record.run(program, table)
    if interpreted := header.interpreted:
        header.interpreted = 0
        # The clusters that are left are taken to be like those of this turn.
        left = max(record.dispatch.clusters - record.dispatch.next, 0) if event is Event.PAUSED else 0
        program.count(interpreted, left * interpreted // max(header.finished, 1))
    return event


def serve(task: Task, event: Event) -> bool:
    """Answers the waves' calls to the host. True if the turn goes on, since that is what they spun for."""
    session = task.job.session
    if not (session and session.has_calls) or event is _FAULT:
        return False
    session.answer_calls()
    if event is not Event.SPINNING:
        return False
    task.record.header.polls = 0
    return True


def review(task: Task, event: Event, memory: Memory) -> None:
    """Gives the job the errors of a turn that has ended. Raises the one that stopped it, if any did."""
    job, record = task
    if record.header.incident_count:
        faults.collect(job, record, memory)
    if event is _FAULT:
        raise faults.explain(job, record, memory)
