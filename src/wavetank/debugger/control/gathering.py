"""Lets a dispatch's other resident waves come to a breakpoint too, as on hardware they would have by then."""

from wavetank.debugger.control.motion import Motion, current_thread
from wavetank.debugger.control.stops import Stop
from wavetank.debugger.execution.dispatches import Dispatch
from wavetank.debugger.inspection.threads import Thread
from wavetank.jit.records import Status
from wavetank.jit.runner import TURN, Event
from wavetank.machine.cluster import ClusterState

_GATHERED = 1024  # waves started at one stop; records for a whole device would cost more than most runs


def _is_harmless(motion: Motion, thread: Thread) -> bool:
    """Gathering changes the schedule, which would lose the race that a seed was chosen to show."""
    if thread.dispatch.job.plan.seed or motion.timeline.in_past:
        return False
    return not (motion.goal or motion.only_thread or motion.watches)


def gather(motion: Motion, stop: Stop, first: Thread) -> Stop:
    """Gives the stop to report: `first`'s, or that of the lowest thread which then stands at a breakpoint."""
    if not _is_harmless(motion, first):
        return stop
    inferior = motion.inferior
    dispatch = first.dispatch
    motion.timeline.traps.set_conditions({})
    # A wave that has run twice as far as the first one is taken not to be coming.
    quota = dispatch.width * (2 * first.instructions + TURN)
    # New clusters may take up half of the memory for history.
    room = motion.timeline.limit // 2 // first.record.memory.nbytes - len(dispatch.records)
    room = 0 if first.offset == dispatch.kernel.start else min(room, _GATHERED // dispatch.width)
    for _, record in sorted(dispatch.records.items()):
        _bring(motion, dispatch, record, quota)
    for _ in range(room):
        if dispatch.count_unstarted() and not (inferior.failure or motion.interrupted.is_set()):
            _bring(motion, dispatch, inferior.start_next(dispatch), quota)
    if failure := inferior.failure:
        stop.notes.append(f"Meanwhile thread {failure.thread} has met an error, which the next move reports.")
    for number in dispatch.started_threads():
        if number >= stop.thread:
            break
        thread = Thread(dispatch, number)
        waits_here = motion.is_parked(thread) and not thread.blocked
        if waits_here and (lower := motion.breakpoint_hit(thread, counts=False)):
            return lower
    return stop


def _bring(motion: Motion, dispatch: Dispatch, record: ClusterState, quota: int) -> None:
    """Runs a cluster until each wave is at a breakpoint or has ended, or for `quota` instructions."""
    inferior = motion.inferior
    timeline = motion.timeline
    numbered = enumerate(record.waves, dispatch.first_thread_of(record.header.index))
    held = bytearray(
        wave.status == Status.ENDED or motion.is_parked(Thread(dispatch, number)) for number, wave in numbered
    )
    end = timeline.clock + quota
    while not (all(held) or inferior.failure or motion.interrupted.is_set()):
        event, turn = inferior.run_cluster(dispatch, record, bytes(held), end)
        if event is Event.AT_MARK:
            thread = current_thread(turn)
            if motion.is_parked(thread):
                held[record.header.turn] = 1
            else:
                timeline.stops.passing = thread.id
        elif event not in (Event.PAUSED, Event.AT_PAUSE) or timeline.clock >= end or not record.header.live:
            break
