"""The session's life, its breakpoints, and the requests that run it."""

import os
import re
import threading
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue

import click

from wavetank.api.capture import is_capture
from wavetank.debugger.adapter.views import HOST, Views
from wavetank.debugger.adapter.wire import Message, Wire
from wavetank.debugger.console import Console
from wavetank.debugger.console.core import QuitError, find
from wavetank.debugger.control.breakpoints import Breakpoint, Point
from wavetank.debugger.control.stops import Reason, Stop
from wavetank.debugger.execution.subjects import Subject
from wavetank.debugger.session import Debugger
from wavetank.findings import Error, InputError
from wavetank.findings.text import printable

Opener = Callable[[Sequence[str]], Subject | None]  # takes the arguments of `wavetank debug`

_SUPPORTS = """ConfigurationDoneRequest FunctionBreakpoints ConditionalBreakpoints HitConditionalBreakpoints
    EvaluateForHovers StepBack SetVariable SetExpression CompletionsRequest ExceptionInfoRequest
    RestartRequest TerminateRequest DataBreakpoints ReadMemoryRequest WriteMemoryRequest DisassembleRequest
    SteppingGranularity InstructionBreakpoints ValueFormattingOptions""".split()  # noqa: SIM905
_OPTIONS = {
    name: f"--{name}" for name in ("kernel", "target", "device", "grid", "block", "cluster", "checks")
}
_OPTIONS |= {"sharedMem": "--shared-mem", "signature": "--signature", "seed": "--seed", "optimisation": "-O"}
_REASONS = {Reason.BREAKPOINT: "breakpoint", Reason.WATCHPOINT: "data breakpoint", Reason.ERROR: "exception"}
_REASONS |= {Reason.INTERRUPTED: "pause", Reason.HISTORY_START: "entry", Reason.DISPATCH_END: "pause"}
_URGENT = ("pause", "disconnect", "terminate", "restart")


def serve(opener: Opener) -> None:
    wire = Wire()
    try:
        Adapter(wire, opener).serve()
    finally:
        wire.close()


def _arguments(launch: Message) -> list[str]:
    """A launch request as a command line."""
    args = [str(each) for each in launch.get("args") or ()]
    if not launch.get("program"):
        return args
    options = []
    for key, option in _OPTIONS.items():
        if (value := launch.get(key)) is not None:
            options += [option, ",".join(map(str, value)) if isinstance(value, list) else str(value)]
    program = launch["program"]
    runs_kernel = "block" in launch or "--block" in args or is_capture(program)
    return [program, *options, *args] if runs_kernel else [*options, "--", program, *args]


class Adapter(Views):
    def __init__(self, wire: Wire, opener: Opener) -> None:
        super().__init__()
        self._wire, self._opener = wire, opener
        self._requests: SimpleQueue[Message | Error | None] = SimpleQueue()
        self._groups: dict[str, list[Point]] = {}  # each is replaced as a whole
        self._watches: dict[str, tuple[int, int]] = {}
        self._move: Callable[[], Stop] | None = None  # what is under way, or is to follow the response
        self._after: Callable[[], object] | None = None
        self._launch: Message = {}
        self._configured = self._resumable = self._pausing = self._over = False

    def serve(self) -> None:
        threading.Thread(target=self._read, daemon=True).start()
        try:
            while not self._over:
                if self._move and self._requests.empty():
                    self._advance()
                elif isinstance(request := self._requests.get(), Error):
                    raise request
                elif request is None:
                    return
                else:
                    self._answer(request)
        finally:
            if hasattr(self, "console"):
                self.debugger.kill()

    def _read(self) -> None:
        """A request that comes while waves run stops them for as long as it takes to answer."""
        ending = None
        try:
            for request in self._wire:
                self._requests.put(request)
                if self._move and (self._resumable or request.get("command") in _URGENT):
                    self.debugger.interrupt()
        except Error as error:
            ending = error
        self._requests.put(ending)
        if hasattr(self, "console"):
            self.debugger.interrupt()

    def _answer(self, request: Message) -> None:
        name = re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", str(request.get("command")))
        try:
            if (handler := getattr(self, f"on_{name}", None)) is None:
                raise InputError(f"The request {request.get('command')} is not supported.")
            self._wire.respond(request, handler(request.get("arguments") or {}))
        except click.ClickException as error:
            self._wire.respond(request, error=error.format_message())
        except (Error, OSError) as error:
            self._wire.respond(request, error=str(error))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            self._wire.respond(
                request, error=f"The request's arguments are not as the protocol has them: {error!r}"
            )
        after, self._after = self._after, None
        if after:
            after()

    # The session

    def on_initialize(self, arguments: Message) -> Message:
        self.first_line = int(arguments.get("linesStartAt1") is not False)
        self.first_column = int(arguments.get("columnsStartAt1") is not False)
        return {f"supports{name}": True for name in _SUPPORTS}

    def on_launch(self, arguments: Message) -> None:
        if arguments.get("cwd"):
            os.chdir(arguments["cwd"])
        os.environ.update({name: str(value) for name, value in (arguments.get("env") or {}).items()})
        if (subject := self._opener(_arguments(arguments))) is None:
            raise InputError('The launch configuration needs a "program".')
        self.console = Console(Debugger(subject), self._print)
        self.debugger.stop_at_dispatch_end, self._launch = bool(arguments.get("stopAtEnd")), arguments
        self._after = partial(self._wire.event, "initialized")
        if self._configured:
            self.on_restart({})

    def _print(self, text: str) -> None:
        self._wire.event("output", category="console", output=text)

    def on_configuration_done(self, _: Message) -> None:
        self._configured = True
        if hasattr(self, "console"):
            self.on_restart({})

    def on_restart(self, _: Message) -> None:
        debugger = self.debugger
        self._start(
            debugger.start if self._launch.get("stopOnEntry") else debugger.run,
            resumable=not self._launch.get("stopOnEntry"),
        )

    def on_terminate(self, _: Message) -> None:
        self._move = None
        self.debugger.kill()
        self._after = partial(self._wire.event, "terminated")

    def on_disconnect(self, _: Message) -> None:
        self._over = True

    # Running

    def _start(self, move: Callable[[], Stop], *, resumable: bool = False) -> None:
        self._move, self._resumable, self._pausing = move, resumable, False

    def _advance(self) -> None:
        debugger, move = self.debugger, self._move
        assert move
        self.forget()
        try:
            stop = move()
        except Error as error:
            self._print(f"{error}\n")
            stop = Stop(Reason.STEP) if debugger.dispatch else Stop(Reason.EXITED, status=2)
        if stop.reason is Reason.INTERRUPTED and not self._pausing:
            self._move = debugger.resume if move == debugger.run else move
        else:
            self._move = None
            self._report(stop, "entry" if move == debugger.start else "step")

    def _report(self, stop: Stop, usual: str = "step") -> None:
        debugger = self.debugger
        self._wire.flush()
        for line in filter(None, (*map(printable, stop.notes), stop.error)):
            self._print(f"{line}\n")
        if stop.reason is Reason.EXITED:
            self._wire.event("exited", exitCode=stop.status or 0)
            self._wire.event("terminated")
            return
        if not debugger.subject.executable:  # they may have been found in code that has just been loaded
            for point in debugger.points.values():
                self._wire.event("breakpoint", reason="changed", breakpoint=self._described(point))
        thread = debugger.thread.id if debugger.has_thread else HOST
        self.lanes[thread] = debugger.lane
        points = [stop.breakpoint, *(access.watchpoint for access in stop.accesses)]
        self._wire.event(
            "stopped",
            reason=_REASONS.get(stop.reason, usual),
            description=stop.findings[0].rule if stop.findings else stop.reason.value,
            threadId=thread,
            allThreadsStopped=True,
            hitBreakpointIds=[point.number for point in points if point],
        )

    def on_pause(self, _: Message) -> None:
        if self._move:
            self._pausing = True
            self.debugger.interrupt()

    def on_continue(self, _: Message) -> Message:
        self._start(self.debugger.resume, resumable=True)
        return {"allThreadsContinued": True}

    def on_reverse_continue(self, _: Message) -> None:
        self._start(partial(self.debugger.resume, reverse=True))

    def _step(
        self,
        arguments: Message,
        by_line: Callable[..., Stop],
        by_instruction: Callable[..., Stop],
        *,
        reverse: bool = False,
    ) -> None:
        self.select(arguments["threadId"])
        fine = arguments.get("granularity") == "instruction" or not self.debugger.frame.symbols.debug
        self._start(partial(by_instruction if fine else by_line, reverse=reverse))

    def on_next(self, arguments: Message) -> None:
        self._step(arguments, self.debugger.next, self.debugger.nexti)

    def on_step_in(self, arguments: Message) -> None:
        self._step(arguments, self.debugger.step, self.debugger.stepi)

    def on_step_out(self, arguments: Message) -> None:
        self._step(arguments, self.debugger.finish, self.debugger.finish)

    def on_step_back(self, arguments: Message) -> None:
        self._step(arguments, self.debugger.next, self.debugger.stepi, reverse=True)

    def on_exception_info(self, _: Message) -> Message:
        stop = self.debugger.last_stop
        if not (stop and stop.error):
            raise InputError("No error has stopped a wave.")
        rule, message = (
            (stop.findings[0].rule, stop.findings[0].message)
            if stop.findings
            else ("unsupported", str(stop.error))
        )
        return {
            "exceptionId": rule,
            "description": message,
            "breakMode": "always",
            "details": {"message": str(stop.error)},
        }

    # Breakpoints

    def _replace(self, group: str, wanted: list[Message] | None, make: Callable[[Message], Point]) -> Message:
        debugger, answers = self.debugger, []
        for point in self._groups.get(group, ()):
            debugger.delete(point)
        points = self._groups[group] = []
        for each in wanted or ():
            try:
                hit = re.fullmatch(r"\s*(?:>=)?\s*(\d{1,18})\s*", each.get("hitCondition") or "1")
                if not hit:
                    raise InputError("A hit count is a number: that of the first hit to stop at.")
                points.append(make(each))
                points[-1].ignore = max(int(hit[1]) - 1, 0)
                answers.append(self._described(points[-1]))
            except Error as error:
                answers.append({"id": 0, "verified": False, "message": str(error)})
        return {"breakpoints": answers}

    def _described(self, point: Point) -> Message:
        symbols = self.debugger.symbols
        if not isinstance(point, Breakpoint) or not (point.offsets and symbols):
            return {"id": point.number, "verified": not isinstance(point, Breakpoint)}
        source, address = symbols.scopes(point.offsets[0])[-1].source, self.debugger.base + point.offsets[0]
        return {
            "id": point.number,
            "verified": True,
            "instructionReference": hex(address),
            **(self.place(source) if source else {}),
        }

    def _break(self, location: Callable[[Message], str]) -> Callable[[Message], Point]:
        return lambda each: self.debugger.break_at(location(each), condition=each.get("condition"))

    def on_set_breakpoints(self, arguments: Message) -> Message:
        path = arguments["source"].get("path") or arguments["source"]["name"]
        wanted = arguments.get("breakpoints") or [{"line": line} for line in arguments.get("lines") or ()]
        return self._replace(
            f"in {path}", wanted, self._break(lambda each: f"{path}:{each['line'] + 1 - self.first_line}")
        )

    def on_set_function_breakpoints(self, arguments: Message) -> Message:
        return self._replace("functions", arguments["breakpoints"], self._break(lambda each: each["name"]))

    def on_set_instruction_breakpoints(self, arguments: Message) -> Message:
        make = self._break(lambda each: f"*{each['instructionReference']}+{each.get('offset') or 0}")
        return self._replace("instructions", arguments["breakpoints"], make)

    def on_set_exception_breakpoints(self, _: Message) -> Message:
        return {"breakpoints": []}  # errors always stop

    def on_data_breakpoint_info(self, arguments: Message) -> Message:
        focus, expression = self.child(arguments)
        self.value_of(focus, expression, {}, "value")
        if focus:
            self._watches[expression] = focus
        return {
            "dataId": expression,
            "description": expression,
            "accessTypes": ["write", "read", "readWrite"],
        }

    def on_set_data_breakpoints(self, arguments: Message) -> Message:
        def make(each: Message) -> Point:
            access = each.get("accessType")
            with self.looking_at(self._watches.get(each["dataId"])):
                return self.debugger.watch(
                    each["dataId"],
                    "read" if access == "read" else "access" if access == "readWrite" else "write",
                    condition=each.get("condition"),
                )

        return self._replace("data", arguments["breakpoints"], make)

    # Values and commands

    def on_evaluate(self, arguments: Message) -> Message:
        """In the editor's console, what is not an expression is a command."""
        focus, text = self.focus_of(arguments), arguments["expression"]
        try:
            return self.value_of(focus, text, arguments, "result")
        except InputError as error:
            if arguments.get("context") != "repl" or not text.strip():
                raise
            try:
                find(text)
            except InputError:
                raise error from None
        return self._run_command(focus, text)

    def _run_command(self, focus: tuple[int, int] | None, text: str) -> Message:
        debugger, printed = self.debugger, list[str]()
        if focus:
            self.select(*focus)
        before, self.console.output = debugger.last_stop, printed.append
        try:
            self.console.run_lines(text.splitlines())
        except QuitError:
            self.on_terminate({})
        finally:
            self.console.output = self._print
        if debugger.has_thread:
            self.lanes[debugger.thread.id] = debugger.lane
        if debugger.last_stop and debugger.last_stop is not before:
            self.forget()
            self._after = partial(self._report, debugger.last_stop)
        elif not self._after:
            self._after = partial(self._wire.event, "invalidated", areas=["variables"])
        return {"result": "".join(printed).rstrip("\n"), "variablesReference": 0}

    def on_set_variable(self, arguments: Message) -> Message:
        focus, expression = self.child(arguments)
        if expression == "$_lane" and focus:
            self.select(*focus)
            self.debugger.select_lane(int(self.debugger.evaluate(arguments["value"])))
            self.lanes[focus[0]] = self.debugger.lane
            self._after = partial(self._wire.event, "invalidated", areas=["variables"])
        else:
            self.value_of(focus, f"{expression} = ({arguments['value']})", {}, "value")
        return self.value_of(focus, expression, arguments, "value")

    def on_set_expression(self, arguments: Message) -> Message:
        return self.on_set_variable(arguments | {"name": arguments["expression"]})

    def on_completions(self, arguments: Message) -> Message:
        text = arguments["text"][: arguments["column"] - self.first_column]
        with self.looking_at(self.focus_of(arguments)):
            choices = {*self.console.completions(text)[1], *self.console.completions(f"print {text}")[1]}
        return {"targets": [{"label": choice} for choice in sorted(choices)]}
