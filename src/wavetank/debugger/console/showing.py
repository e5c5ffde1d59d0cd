"""Frames and stops, in ROCgdb's words."""

from wavetank.debugger.console.core import Console, spans
from wavetank.debugger.control.breakpoints import Breakpoint, Watchpoint
from wavetank.debugger.control.stops import Access, Reason, Stop
from wavetank.debugger.inspection.frames import Frame
from wavetank.debugger.inspection.types import Kind
from wavetank.debugger.inspection.values import Value
from wavetank.findings import Error, KernelError, Source
from wavetank.findings.sources import source_line
from wavetank.findings.text import near, printable

WATCH_NAMES = {"write": "Hardware watchpoint", "read": "Hardware read watchpoint"}
WATCH_NAMES |= {"access": "Hardware access (read/write) watchpoint"}
_SIGNALS = {"memory": "SIGSEGV, Segmentation fault", "stack": "SIGSEGV, Segmentation fault"}
_SIGNALS |= {"trap": "SIGABRT, Aborted", "isa": "SIGILL, Illegal instruction"}


def watch_name(point: Watchpoint) -> str:
    return "Watchpoint" if point.memory and not point.address else WATCH_NAMES[point.kind]


def breakpoint_name(point: Breakpoint) -> str:
    return f"{'Temporary breakpoint' if point.temporary else 'Breakpoint'} {point.number}"


def begins_line(frame: Frame) -> bool:
    return frame.offset in frame.symbols.statements(frame.symbols.function_range(frame.offset))


def frame_line(console: Console, frame: Frame, lane: int | None) -> str:
    """With no lane, the arguments are left out."""
    if lane is None:
        arguments = "..." * any(entry.tag == "DW_TAG_formal_parameter" for entry in frame.entries())
    else:
        printer, whole = console.printer(), (Kind.STRUCT, Kind.ARRAY)
        values = frame.arguments(lane).items()
        arguments = ", ".join(
            f"{name}={'...' if v.type.kind in whole else printer.safely(v)}" for name, v in values
        )
    inlined_into = frame.nesting < len(frame.symbols.scopes(frame.place)) - 1
    exact = frame.source and (inlined_into or (begins_line(frame) and not frame.call))
    where = f" at {near(frame.source.file)}:{frame.source.line}" if frame.source else ""
    return f"{'' if exact else f'{frame.pc:#018x} in '}{frame.function} ({arguments}){where}"


def numbered_line(source: Source) -> str:
    text = source_line(source)
    return f"{source.line}\t{f'in {near(source.file)}' if text is None else text}"


def instruction_line(console: Console, offset: int, text: str, *, named: bool = True) -> str:
    debugger = console.debugger
    address, label = debugger.base + offset, console.label(debugger.base + offset)
    if not named and debugger.symbols:
        label = f" <+{offset - debugger.symbols.function_range(offset).start}>"
    here = debugger.has_thread and debugger.frame.offset == offset
    return f"{'=>' if here else '  '} {address:#018x}{label}:\t{text}"


def _identity(frame: Frame) -> object:
    return frame.thread.id, frame.depth, frame.nesting, frame.function


def show_frame(console: Console, prefix: str = "", *, briefly: bool = False) -> None:
    """`briefly`, the frame is named only if it is not the one last shown."""
    debugger, cursors = console.debugger, console.cursors
    frame = debugger.frame
    if not briefly or cursors.shown_frame != _identity(frame) or not frame.source:
        console.say(prefix + frame_line(console, frame, debugger.lane))
    elif not begins_line(frame):
        prefix = f"{frame.pc:#018x}\t"
    if frame.source:
        console.say(prefix * prefix.endswith("\t") + numbered_line(frame.source))
    else:
        for offset, text in frame.symbols.instructions(frame.offset, frame.offset + 1):
            console.say(instruction_line(console, offset, text))
    cursors.shown_frame, cursors.listed = _identity(frame), None


def show_switch(console: Console, *, always: bool = True) -> None:
    thread, lane = console.debugger.thread, console.debugger.lane
    if always or console.cursors.shown_lane != (thread, lane):
        console.say(f"[Switching to thread {thread.id}, lane {lane} ({thread.lane_id(lane)})]")
    console.cursors.shown_lane = thread, lane


def show_stop(console: Console, stop: Stop) -> None:
    debugger = console.debugger
    for note in stop.notes:
        console.output(f"{printable(note)}\n")
    if stop.error and stop.reason is Reason.EXITED:
        console.output(f"{stop.error}\n")
    if heading := _plain_heading(console, stop):
        console.say(*heading)
    if not debugger.has_thread:
        return
    show_switch(console, always=False)
    who, prefix = f'Thread {debugger.thread.id} "{debugger.frames()[-1].function}"', ""
    lanes = f"lanes [{spans(stop.lanes)}]" if len(stop.lanes) > 1 else f"lane {spans(stop.lanes)}"
    lanes = f", with {lanes}" * bool(stop.lanes)
    if point := stop.breakpoint:
        console.say("")
        prefix = f"{who} hit {breakpoint_name(point)}{lanes}, "
    elif stop.reason is Reason.ERROR:
        family = stop.findings[0].rule.partition("-")[0] if stop.findings else "isa"
        console.say("", f"{who} received signal {_SIGNALS.get(family, 'SIGTRAP, Trace/breakpoint trap')}.")
        label = "" if isinstance(stop.error, KernelError) else "error: "
        console.output(f"{label}{stop.error}\n\n")
    elif stop.reason is Reason.INTERRUPTED:
        console.say("", f"{who} received signal SIGINT, Interrupt.")
    for access in stop.accesses:
        point_name = f"{watch_name(access.watchpoint)} {access.watchpoint.number}"
        console.say("", f"{who} hit {point_name}{lanes}: {access.watchpoint.expression}", "")
        console.say(*_access_lines(console, access))
    show_frame(console, prefix, briefly=stop.reason is Reason.STEP and not stop.returned)
    if stop.returned:
        console.say(
            f"Value returned is {remember(console, stop.returned)} = {console.printer().top(stop.returned)}"
        )
    for number in console.displays:
        show_display(console, number)


def _plain_heading(console: Console, stop: Stop) -> list[str]:
    debugger = console.debugger
    match stop.reason:
        case Reason.EXITED:
            return [f"[Inferior 1 exited {f'with code {stop.status:02}' if stop.status else 'normally'}]"]
        case Reason.DISPATCH_END:
            return ["[The dispatch has finished. Its memory can be examined, and it can be run backwards.]"]
        case Reason.WAVE_EXITED:
            return [f"[Thread {stop.thread} exited]"]
        case Reason.HISTORY_START:
            return ["", "No more reverse-execution history."]
        case Reason.BLOCKED:
            return [f"Thread {stop.thread} waits for other waves, which scheduler-locking holds back."]
        case Reason.INTERRUPTED if not debugger.has_thread:
            return ["The program is between dispatches, and goes on running until its next one."]
        case Reason.ERROR if not debugger.has_thread:
            return [str(stop.error)]
    return []


def _access_lines(console: Console, access: Access) -> list[str]:
    def text(value: Value | None) -> str:
        return console.printer().safely(value) if value else "<unreadable>"

    old, new, debugger = text(access.old), text(access.new), console.debugger
    lines = (
        [f"Value = {new}"]
        if old == new or not access.writes
        else [f"Old value = {old}", f"New value = {new}"]
    )
    if symbols := debugger.symbols:
        offset = access.pc - debugger.base
        source = symbols.scopes(offset)[-1].source
        where = f" at {near(source.file)}:{source.line}" if source else ""
        for _, instruction in symbols.instructions(offset, offset + 1):
            lines.append(f"{'Written' if access.writes else 'Read'} by {access.pc:#x}{where}: {instruction}")
    return lines


def remember(console: Console, value: Value) -> str:
    history = console.debugger.store.history
    history.append(value)
    return f"${len(history)}"


def show_display(console: Console, number: int) -> None:
    format, _, expression = console.displays[number].partition(" ")
    try:
        if format[-1:] in ("i", "s"):
            console.say(f"{number}: x{format} {expression}")
            console.execute(f"x{format} {expression}")
        else:
            text = console.printer(format[1:]).top(console.debugger.evaluate(expression))
            console.say(f"{number}: {f'{format} ' * bool(format)}{expression} = {text}")
    except Error:
        pass  # it is out of scope here
