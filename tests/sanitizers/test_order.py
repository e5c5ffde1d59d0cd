"""The order between streams, against a model that keeps whole sets."""

import random

import pytest

from wavetank.machine.queues import Marker, Queue, Stream
from wavetank.sanitizers.order import WINDOW, Order


@pytest.mark.parametrize("seed", range(5))
def test_random_programs(seed):
    rng, order = random.Random(seed), Order()
    streams, markers = [Stream(number, Queue(0)) for number in range(5)], [Marker()]
    known = {point: set() for point in (*streams, *markers)}
    operations, host = [], set()
    for _ in range(300):
        stream, marker = rng.choice(streams), rng.choice(markers)
        known[stream] |= host
        match rng.choices(["add", "record", "wait", "host"], [8, 4, 4, 1])[0]:
            case "add":
                new = order.add(stream)
                assert {old.number for old in operations if new.follows(old)} == known[stream]
                operations.append(new)
                known[stream].add(new.number)
            case "record":
                markers.append(Marker())
                order.record(stream, markers[-1])
                known[markers[-1]] = set(known[stream])
            case "wait":
                order.wait(stream, marker)
                known[stream] |= known[marker]
            case "host":
                finished = rng.choice([stream, marker, None])
                order.host_saw(finished)
                host |= known[finished] if finished else {each.number for each in operations}
        assert {each.number for each in operations if order.is_settled(each)} == host


def test_what_is_remembered_is_bounded():
    order, streams = Order(), [Stream(number, Queue(0)) for number in range(WINDOW + 10)]
    operations = [order.add(stream) for stream in streams]
    assert [each.number for each in operations if operations[-1].follows(each)] == list(range(10))
