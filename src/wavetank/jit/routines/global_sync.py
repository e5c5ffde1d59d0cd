"""The barriers and semaphores of a dispatch. Waves on any host thread use them, so updates are atomic."""

from wavetank.jit.records import Record
from wavetank.jit.routines.library import Body, generates
from wavetank.lanes import I32, U32, U64, Value, constant, join, select, split
from wavetank.semantics.memory.global_sync import Action, Synchronise


@generates(Synchronise)
def _synchronise(f: Body, routine: Synchronise, number: Value, value: Value, out: Value) -> None:
    resource = f.wave.follow("dispatch").item("global_syncs", number)
    barrier = resource.follow("barrier")
    grants = resource.address_of("grants")
    match routine.action:
        case Action.INITIALISE:
            f.store(barrier.place, join(constant(0, U32), value + 1))
            resource.grants = resource.requests + value
            f.statement("fence seq_cst")
        case Action.ARRIVE:
            _arrive(f, barrier, value + 1)
        case Action.RELEASE:
            f.fetch_add(grants, value)
        case Action.RELEASE_ALL:
            with f.loop() as retry:
                granted = f.load(grants, U32, volatile=True)
                asked = f.load(resource.address_of("requests"), U32, volatile=True)
                f.go_if((asked - granted).view(I32) <= 0, retry.end)
                f.go_if(f.compare_and_swap(grants, granted, asked) == granted, retry.end)
        case Action.ACQUIRE:
            # No chip has both these and named barriers, so `joined` can hold the wave's place in the queue.
            wave = f.wave
            with f.when(wave.joined == 0):
                wave.joined = f.fetch_add(resource.address_of("requests"), constant(1, U32)) + 1
            served = (f.load(grants, U32, volatile=True) - wave.joined).view(I32) >= 0
            wave.joined = select(served, 0, wave.joined)
            f.store(out, served.to(U32))


def _arrive(f: Body, barrier: Record, next_members: Value) -> None:
    """Runtimes set the first round's count with a kernel of their own. Here the first arrival does."""
    generation = barrier.address_of("generation")
    f.wave.awaited = generation
    f.wave.ticket = f.load(generation, U32, volatile=True)
    with f.loop() as retry:
        counts = f.load(barrier.place, U64, volatile=True)
        signalled, members = split(counts)
        members = select(members == 0, next_members, members)
        last = signalled + 1 >= members
        updated = select(last, join(constant(0, U32), next_members), join(signalled + 1, members))
        f.go_if(f.compare_and_swap(barrier.place, counts, updated) != counts, retry.start)
        with f.when(last):
            f.fetch_add(generation, constant(1, U32))
        retry.leave()
