"""The order between streams, against a model that keeps whole sets."""

import random

import pytest

from wavetank.machine.queues import Line, Marker, Queue
from wavetank.sanitizers.order import WINDOW, Order


@pytest.mark.parametrize("seed", range(5))
def test_random_programs(seed):
    rng, order = random.Random(seed), Order()
    lines, markers = [Line(number, Queue(0)) for number in range(5)], [Marker()]
    known = {point: set() for point in (*lines, *markers)}
    operations, host = [], set()
    for _ in range(300):
        line, marker = rng.choice(lines), rng.choice(markers)
        known[line] |= host
        match rng.choices(["add", "record", "wait", "host"], [8, 4, 4, 1])[0]:
            case "add":
                new = order.add(line)
                assert {old.number for old in operations if new.follows(old)} == known[line]
                operations.append(new)
                known[line].add(new.number)
            case "record":
                markers.append(Marker())
                order.record(line, markers[-1])
                known[markers[-1]] = set(known[line])
            case "wait":
                order.wait(line, marker)
                known[line] |= known[marker]
            case "host":
                finished = rng.choice([line, marker, None])
                order.host_saw(finished)
                host |= known[finished] if finished else {each.number for each in operations}
        assert {each.number for each in operations if order.is_settled(each)} == host


def test_what_is_remembered_is_bounded():
    order, lines = Order(), [Line(number, Queue(0)) for number in range(WINDOW + 10)]
    operations = [order.add(line) for line in lines]
    assert [each.number for each in operations if operations[-1].follows(each)] == list(range(10))
