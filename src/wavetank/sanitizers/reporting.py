"""Native code's side of a finding: one table entry for each problem at each pair of places."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from wavetank.jit.records import Failure
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import TRUE, U8, U32, U64, Number, Value, constant, select
from wavetank.sanitizers.state import (
    LAST_RACE,
    LOCKS,
    REPORTS,
    Problem,
    device_state,
    dispatch_state,
    wave_state,
)
from wavetank.semantics.wave import Routine

NO_LANE = 0xFFFF_FFFF
_WARNINGS = (Problem.SAME_VALUE, Problem.SAME_VALUE_IN_LDS, Problem.WRAPPED, Problem.DIFFERENT_BARRIERS)


def locked(f: Body, key: Value | int) -> AbstractContextManager[None]:
    """A spin lock, for a few instructions. Nothing inside may take another, or leave."""
    # Lock 0 is for reports alone, so that they can be made while another is held.
    return _holding(f, 1 + key % (LOCKS - 1) if isinstance(key, Value) else key, TRUE)


def flag_locked(f: Body, address: Value, needed: Value) -> AbstractContextManager[None]:
    """Makes one step of an access and its checks, for other threads. The locks above may be taken inside."""
    return _holding(f, LOCKS + (address >> 2).to(U32) % LOCKS, needed)


@contextmanager
def _holding(f: Body, number: Value | int, needed: Value) -> Iterator[None]:
    device = device_state(f)
    threaded, lock = (device.threaded != 0) & needed, device.address_of("locks") + number * 64
    with f.when(threaded), f.loop() as spin:
        f.go_if(f.compare_and_swap(lock, constant(0, U8), constant(1, U8)) == 0, spin.end)
    yield
    with f.when(threaded):
        f.statement(f"store atomic i8 0, {f.typed(lock)} release, align 1")


@dataclass(frozen=True)
class Tell(Routine):
    """Takes the problem, what tells it from others at this instruction, and then the `_DETAILS`."""


@dataclass(frozen=True)
class ReportUndefined(Routine):
    """Takes the origin of a uniform value."""

    problem: Problem


_DETAILS = {"other": 0, "own": 0, "address": 0, "lane": NO_LANE, "in_lds": 0, "writes": 0, "other_writes": 0}


def report_problem(f: Body, problem: Number, distinction: Value, **details: Number) -> None:
    numbers = [problem, distinction, *(_DETAILS | details).values()]
    f.run_unobserved(Tell(), *(n.to(U64) if isinstance(n, Value) else constant(n, U64) for n in numbers))


@generates(Tell)
def _tell(f: Body, _: Tell, problem: Value, distinction: Value, *details: Value) -> None:
    dispatch, pc = dispatch_state(f), f.wave.pc
    with f.when(~dispatch.wanted.bit(problem)):
        f.leave()
    # Warnings must leave room in the table, or a dispatch with errors could pass.
    is_warning = constant(sum(1 << each for each in _WARNINGS), U32).bit(problem)
    room = select(is_warning, constant(REPORTS // 2, U32), REPORTS)
    key = problem << 59 ^ distinction << 28 ^ pc.to(U64) >> 2
    with locked(f, 0), f.block() as done, f.count(REPORTS) as probe:
        report = dispatch.item("reports", ((key * 0x9E37_79B9_7F4A_7C15 >> 40).to(U32) + probe) % REPORTS)
        with f.when(report.key == 0):
            f.go_if(dispatch.reported >= room, done.end)
            report.key, report.problem, report.pc, report.number = key, problem, pc, wave_state(f).number
            for name, value in zip(_DETAILS, details, strict=True):
                setattr(report, name, value)
            dispatch.reported = dispatch.reported + 1
        with f.when(report.key == key):
            # A wide access meets the same race in each of its words.
            state = wave_state(f)
            report.count = report.count + ((state.told != key) | (problem > LAST_RACE)).to(U64)
            state.told = key
            done.leave()
    with f.when(dispatch.halts.bit(problem)):
        f.wave.fault = Failure.REPORTED


@generates(ReportUndefined)
def _tell_undefined(f: Body, routine: ReportUndefined, origin: Value) -> None:
    report_problem(f, routine.problem, origin, other=origin)
    leave_or_halt(f)


def leave_or_halt(f: Body) -> None:
    """Leaves, and stops the wave if it has an error to stop for."""
    f.leave((f.wave.fault == Failure.REPORTED).to(U32))
