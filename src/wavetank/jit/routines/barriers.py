"""Barrier state. One host thread runs all the waves that share a barrier, so none of this is atomic.

A barrier completes when all its members have signalled, and its generation then moves on. A wave waits by
leaving the address of that count in `awaited`, and in `ticket` the value that it must move past.
"""

import ctypes

from wavetank.jit import records
from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import I32, U32, Value, constant, select
from wavetank.semantics.barriers import CLUSTER, WORKGROUP, Await, Initialise, Inspect, Join, Leave, Signal

JOINED = 0  # in place of a barrier's number: the named barrier that the wave has joined
PASSED = {WORKGROUP: 0, JOINED: 1, CLUSTER: 2}  # positions in a wave's `passed`


def complete_if_due(f: Body, barrier: Record) -> None:
    signalled = barrier.signalled
    with f.when((signalled >= barrier.members) & (signalled != 0)):
        barrier.signalled = 0
        barrier.generation = barrier.generation + 1


def withdraw(f: Body, barrier: Record) -> None:
    barrier.members = barrier.members - 1
    complete_if_due(f, barrier)


def _arrive(f: Body, barrier: Record) -> None:
    barrier.signalled = barrier.signalled + 1
    complete_if_due(f, barrier)


def barrier_numbered(f: Body, number: Value) -> Record:
    """Named barriers have positive numbers. Any other but the cluster's gives the workgroup's own."""
    own = f.wave.follow("group").address_of("barriers")
    named = own + select(number.view(I32) > 0, number, 0) * ctypes.sizeof(records.Barrier)
    place = select(number == CLUSTER, f.wave.follow("cluster").address_of("barrier"), named)
    return Record(f, place, records.Barrier)


def _leave_unless_named(f: Body, number: Value) -> None:
    with f.when(number.view(I32) <= 0):
        f.leave()


@generates(Signal)
def _signal(f: Body, _: Signal, number: Value, members: Value, out: Value) -> None:
    barrier = barrier_numbered(f, number)
    f.store(out, (barrier.signalled == 0).to(U32))  # whether this wave is the first
    with f.when(number != WORKGROUP):
        in_cluster = (number == CLUSTER) & (f.wave.follow("group").cluster_id != 0)
        with f.when(~in_cluster):
            _leave_unless_named(f, number)
            barrier.members = select(members != 0, members, barrier.members)
    _arrive(f, barrier)


def _nothing_to_wait_for(wave: Record, kind: int, number: Value) -> Value:
    """Whether the wave has joined no named barrier, is in no cluster, or is alone in its workgroup."""
    if kind == JOINED:
        return number == 0
    group = wave.follow("group")
    return group.cluster_id == 0 if kind == CLUSTER else group.waves == 1


@generates(Await)
def _await(f: Body, routine: Await) -> None:
    wave = f.wave
    number = wave.joined if routine.number == JOINED else constant(routine.number, U32)
    barrier = barrier_numbered(f, number)
    if routine.signals:
        _arrive(f, barrier)
    place = wave.address_of("passed") + 4 * PASSED[routine.number]
    passed = f.load(place, U32)
    generation = barrier.generation
    wave.awaited = barrier.address_of("generation")
    with f.when(_nothing_to_wait_for(wave, routine.number, number)):
        wave.ticket = generation - 1
        f.leave()
    # As on hardware, completions that a wave has not waited for count as one.
    wave.ticket = passed
    f.store(place, select(generation != passed, generation, passed + 1))


@generates(Initialise)
def _initialise(f: Body, _: Initialise, number: Value, members: Value) -> None:
    _leave_unless_named(f, number)
    barrier = barrier_numbered(f, number)
    barrier.members = select(members != 0, members, barrier.members)
    barrier.signalled = 0


@generates(Join)
def _join(f: Body, _: Join, number: Value) -> None:
    with f.when((number.view(I32) >= 0) & (number != f.wave.joined)):
        f.wave.joined = number
        f.store(f.wave.address_of("passed") + 4 * PASSED[JOINED], barrier_numbered(f, number).generation)


@generates(Leave)
def _leave(f: Body, _: Leave, out: Value) -> None:
    number = f.wave.joined
    f.store(out, constant(1, U32))
    _leave_unless_named(f, number)
    barrier = barrier_numbered(f, number)
    f.wave.joined = 0
    withdraw(f, barrier)
    f.store(out, barrier.members)


@generates(Inspect)
def _inspect(f: Body, _: Inspect, number: Value, out: Value) -> None:
    barrier = barrier_numbered(f, number)
    f.store(out, barrier.members)
    f.store(out + 4, barrier.signalled)
