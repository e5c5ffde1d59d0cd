"""The `info` commands that list the device's parts."""

from wavetank.debugger.console.core import ROOT, Console, command, numbers, spans, table
from wavetank.debugger.console.showing import frame_line
from wavetank.debugger.console.stack import LANE_FLAGS, lanes_of
from wavetank.debugger.execution.dispatches import Dispatch
from wavetank.debugger.inspection.frames import frames_of
from wavetank.debugger.inspection.pending import Barrier
from wavetank.debugger.inspection.threads import (
    AGENT,
    AGENT_ID,
    FIRST_QUEUE,
    SPACES,
    Thread,
    dispatch_id,
    queue_id,
    triple,
)
from wavetank.findings import InputError

_ID = "Id  "  # padded as gdb pads it
_PACKET_SIZE = 64


@command("info", "i")
def info(console: Console, text: str) -> None:
    """Show things about the program."""
    if text:
        raise InputError(f'Undefined info command: "{text}".  Try "help info".')
    console.say(f'"info" must be followed by one of: {", ".join(sorted(ROOT.children["info"].children))}.')


@command("info threads")
def info_threads(console: Console, text: str) -> None:
    """Every resident wave.

    info threads [-gid] [LIST]
    """
    text = text.removeprefix("-gid").strip()  # with one inferior, the global numbers are the same
    debugger = console.debugger
    wanted = numbers(text)
    threads = [thread for thread in debugger.threads() if wanted(thread.id)]
    if not threads:
        console.say(f"No threads match '{text}'." if text else "No threads.")
        return
    described: dict[int, str] = {}  # by address: there may be thousands of waves, at few places

    def where(thread: Thread) -> str:
        if (offset := thread.offset) not in described:
            described[offset] = frame_line(console, frames_of(thread)[0], None)
        return described[offset]

    rows = [(str(thread.id), thread.target_id, where(thread)) for thread in threads]
    current = threads.index(debugger.thread) if debugger.has_thread and wanted(debugger.thread.id) else None
    console.say(*table((_ID, "Target Id", "Frame"), rows, current))


@command("info lanes")
def info_lanes(console: Console, text: str) -> None:
    """The current wave's lanes: A is active, I inactive and U unused.

    info lanes [-all|-active|-inactive] [LIST]
    """
    debugger = console.debugger
    words = text.split()
    thread = debugger.thread
    frame = debugger.frames()[0]
    lanes = lanes_of(thread, set(words) & set(LANE_FLAGS), " ".join(w for w in words if w not in LANE_FLAGS))
    active = thread.active_lanes
    rows = []
    for lane in lanes:
        if lane in active:
            rows.append((str(lane), "A", thread.lane_id(lane), frame_line(console, frame, lane)))
        elif lane in thread.used_lanes:
            rows.append((str(lane), "I", thread.lane_id(lane), "(inactive)"))
        else:
            rows.append((str(lane), "U", thread.lane_id(lane), "(unused)"))
    current = lanes.index(debugger.lane) if debugger.lane in lanes else None
    console.say(*table((_ID, "State", "Target Id", "Frame"), rows, current) if rows else ["No lanes."])


@command("info agents")
def info_agents(console: Console, text: str) -> None:
    """The device."""
    if (model := console.debugger.model) is None:
        console.say("No agents are currently active.")
        return
    cores = model.units * model.simds
    row = str(AGENT), "A", AGENT_ID, model.target.name, model.name
    heading = "Id", "State", "Target Id", "Architecture", "Device Name", "Cores", "Threads", "Location"
    console.say(*table(heading, [(*row, str(cores), str(cores * model.wave_slots), "emulated")], 0))


@command("info queues")
def info_queues(console: Console, text: str) -> None:
    """The queues that have work. Read and Write count their packets."""
    current = console.debugger.dispatch
    if current is None or current.released:
        console.say("No queues are currently active.")
        return
    busy = current.engine.scheduler.busy_queues
    dispatches = console.debugger.dispatches
    running = {each.queue: each.number for each in dispatches if each.engine is current.engine}
    rows = []
    for queue in busy:
        read = running.get(queue.number, 0)
        write = read + len(queue.packets)
        size = _PACKET_SIZE * len(queue.packets)
        identity = (str(FIRST_QUEUE + queue.number), queue_id(queue.number), "HSA")
        rows.append((*identity, str(read), str(write), str(size), f"{current.job.plan.queue:#018x}"))
    own = next((row for row, queue in enumerate(busy) if queue.number == current.queue), None)
    console.say(*table((_ID, "Target Id", "Type", "Read", "Write", "Size", "Address"), rows, own))


@command("info dispatches")
def info_dispatches(console: Console, text: str) -> None:
    """The dispatches that are running. Sizes are in work-items.

    info dispatches [-full]
    """
    debugger = console.debugger
    running = [dispatch for dispatch in debugger.dispatches if not dispatch.finished]
    if not running:
        console.say("No dispatches are currently active.")
        return
    rows = [_dispatch_columns(dispatch, full="-full" in text.split()) for dispatch in running]
    current = running.index(debugger.dispatch) if debugger.dispatch in running else None
    console.say(*table(list(rows[0]), [list(row.values()) for row in rows], current))


def _dispatch_columns(dispatch: Dispatch, *, full: bool) -> dict[str, str]:
    geometry = dispatch.geometry
    kernel = dispatch.kernel
    packet = dispatch.job.dispatch
    x, y, z = (groups * items for groups, items in zip(geometry.layout.cluster, geometry.block, strict=True))
    columns = {
        _ID: str(dispatch.number),
        "Target Id": dispatch_id(dispatch),
        "Grid": triple(geometry.size, "[]"),
        "Cluster": triple((x, y, z), "[]") if geometry.clustered else "-",
        "Workgroup": triple(geometry.block, "[]"),
        "Fence": "B|As|Rs",
    }
    if full:
        columns["Address Spaces"] = f"Shared({geometry.layout.lds}), Private({geometry.layout.scratch})"
        columns["Kernel Descriptor"] = f"{dispatch.base + kernel.descriptor_address:#018x}"
        columns |= {"Kernel Args": f"{packet.kernarg:#018x}", "Completion Signal": "(nil)"}
    columns["Kernel Function"] = kernel.demangled if "(" in kernel.demangled else f"{kernel.demangled}()"
    return columns


@command("info barriers")
def info_barriers(console: Console, text: str) -> None:
    """Who has arrived at each barrier, and who waits.

    info barriers [-all]    Those of the current wave's cluster, or of every cluster that has started.
    Signalled counts this round's arrivals, which Arrived lists. Released waves may pass a round that is over.
    """
    debugger = console.debugger
    own = (debugger.dispatch, debugger.thread.cluster) if debugger.has_thread and text != "-all" else None
    shown = [
        each for each in debugger.barriers() if own in (None, (each.thread.dispatch, each.thread.cluster))
    ]
    if not shown:
        console.say("No wave of this cluster has run yet." if own else "No barriers.")
        return
    heading = "Barrier", "Of", "Completed", "Signalled", "Arrived", "Waiting", "Released", "Not Arrived"
    console.say(*table(heading, [_barrier_row(each) for each in shown]))


def _barrier_row(barrier: Barrier) -> list[str]:
    owner = triple(barrier.thread.cluster) if barrier.kind == "cluster" else barrier.thread.group_tag
    row = [barrier.kind, owner, str(barrier.rounds), f"{barrier.signalled}/{barrier.members}"]
    for threads in (barrier.arrived, barrier.waiting, barrier.free, barrier.absent):
        row.append(spans(threads).replace(" ", ",") or "-")
    return row


@command("info waits")
def info_waits(console: Console, text: str) -> None:
    """The current wave's loads and stores that hardware might not have finished, oldest first."""
    rows = [
        (
            each.counter,
            f"<= {each.done_at}",
            each.registers or "-",
            f"{each.pc:#x}{console.label(each.pc)}",
            each.instruction,
        )
        for each in console.debugger.waits()
    ]
    heading = "Counter", "Done At", "Registers", "Address", "Instruction"
    console.say(*table(heading, rows) if rows else ["No memory operations are pending."])


@command("info record")
def info_record(console: Console, text: str) -> None:
    """How much history there is, and where in it the dispatch is."""
    if (inferior := console.debugger.inferior) is None or not inferior.dispatches:
        raise InputError("The program is not being run.")
    timeline = inferior.timeline
    console.say(
        f"{'Replay' if timeline.in_past else 'Record'} mode, at instruction {timeline.clock:,}.",
        f"History starts at instruction {timeline.snapshots[0].position.clock:,}.",
        f"It takes {timeline.size / 2**20:,.1f} of {timeline.limit / 2**20:,.0f} MiB.",
    )


@command("maintenance print address-spaces")
def address_spaces(console: Console, text: str) -> None:
    """The names that may come before # in an address."""
    console.say(" Name", *(f" {space}" for space in SPACES))
