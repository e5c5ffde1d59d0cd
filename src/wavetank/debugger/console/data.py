"""Commands that show and change values."""

import re

from wavetank.debugger.console.core import Console, command, numbers
from wavetank.debugger.console.moving import UNCHECKED
from wavetank.debugger.console.showing import instruction_line, remember, show_display
from wavetank.debugger.inspection import types
from wavetank.debugger.inspection.expressions import parse_type
from wavetank.debugger.inspection.threads import Address
from wavetank.debugger.inspection.types import Kind, Type
from wavetank.debugger.inspection.values import FORMATS, Value, quoted
from wavetank.findings import InputError
from wavetank.findings.text import own_line

_SIZES = {"b": 1, "h": 2, "w": 4, "g": 8}
_FLOATS = {2: types.HALF, 4: types.FLOAT, 8: types.DOUBLE}


def _split_format(text: str, allowed: str = FORMATS) -> tuple[str, str, str]:
    """The count, the letters and the expression."""
    match = re.match(r"/(\d{0,9})([a-z]*)(.*)", text)
    if not match:
        return "", "", text
    letters = match[2].replace("r", "")  # raw: there are no pretty-printers to turn off
    if unknown := set(letters) - set(allowed):
        raise InputError(f'Undefined output format "{unknown.pop()}".')
    return match[1], letters, match[3].strip()


def evaluate(console: Console, expression: str) -> Value:
    dispatch = console.debugger.dispatch
    sanitizing = bool(dispatch and dispatch.checking)
    value = console.debugger.evaluate(expression)
    if dispatch and sanitizing and not dispatch.checking:
        console.say(UNCHECKED)
    return value


@command("print", "p", "inspect", "call", repeats=False)
def print_value(console: Console, text: str) -> None:
    """Print a C expression, as the current lane sees it.

    print[/FORMAT] EXPRESSION
    FORMAT is x, d, u, o, t (binary), z (padded hex), a (address), c or f. A@N is N elements from A.
    $v0, $s0, $exec and $pc are registers; local#0x10 and private_lane#0 are addresses.
    """
    _, letters, expression = _split_format(text)
    value = evaluate(console, expression or "$")
    shown = console.printer(letters[-1:]).top(value)
    console.say(f"{remember(console, value)} = {shown}")


@command("output")
def output(console: Console, text: str) -> None:
    """Like print, with no number and no new line."""
    _, letters, expression = _split_format(text)
    console.output(own_line(console.printer(letters[-1:]).top(evaluate(console, expression))))


@command("set")
@command("set variable", "var")
def set_variable(console: Console, text: str) -> None:
    """Assign to a variable, a register or memory, or change a setting.

    set [var] LVALUE = EXPRESSION
    """
    if not text:
        raise InputError("Argument required (expression to compute).")
    evaluate(console, re.sub(r"^\{([^}]+)\}\s*([^=]+)", r"*(\1*)(\2)", text))


@command("x", repeats=True)
def examine(console: Console, text: str) -> None:
    """Examine memory.

    x[/COUNT FORMAT SIZE] ADDRESS
    FORMAT is one of print's, s (string) or i (instruction). SIZE is b, h, w or g.
    """
    debugger, cursors = console.debugger, console.cursors
    count, letters, expression = _split_format(text, FORMATS + "ibhwg")
    address = debugger.place_of(expression) if expression else cursors.examined
    if address is None:
        raise InputError("Argument required (starting display address).")
    format = next((letter for letter in letters if letter not in _SIZES), cursors.examine_format)
    usual = {"a": "g", "c": "b"}.get(
        format, "w" if format == "f" and cursors.examine_size == "b" else cursors.examine_size
    )
    size = next((letter for letter in letters if letter in _SIZES), usual)
    cursors.examine_format, cursors.examine_size = format, size
    cursors.examine_count = total = int(count or 1) if text else cursors.examine_count
    memory, width = debugger.scene().memory, _SIZES[size]
    type = _FLOATS.get(width, types.CHAR) if format == "f" else types.integer(width, True)
    printer = console.printer("z" if format == "x" else format)
    per_line = 1 if format in "is" else 8 if width < 4 else 16 // width
    for first in range(0, total, per_line):
        start, cells = address, []
        if format == "i":
            address = _show_instruction(console, address)
            continue
        if format == "s":
            data = b""
            while len(data) < console.elements and (byte := memory.read(address.plus(len(data)), 1)) != b"\0":
                data += byte
            cells, address = [quoted(data, '"')], address.plus(len(data) + 1)
        for _ in range(0 if cells else min(per_line, total - first)):
            value = Value(type, memory.read(address, width))
            cells.append(printer.text(value).zfill(8 * width * (format == "t")))
            address = address.plus(width)
        console.say(f"{start}{console.label(start.offset)}:\t" + "\t".join(cells))
    cursors.examined = address


def _show_instruction(console: Console, address: Address) -> Address:
    symbols, base = console.debugger.symbols, console.debugger.base
    offset = address.offset - base * (address.offset >= base)
    found = next(symbols.instructions(offset, offset + 1), None) if symbols else None
    if not (symbols and found):
        raise InputError(f"Cannot access memory at address {address}")
    console.say(instruction_line(console, *found))
    instruction = symbols.instruction(offset)
    return address.plus(instruction.size if instruction else 4)


@command("display", "disp")
def display(console: Console, text: str) -> None:
    """Print an expression at every stop.

    display[/FORMAT] EXPRESSION
    """
    count, letters, expression = _split_format(text, FORMATS + "i")
    number = max(console.displays, default=0) + 1
    if expression:
        if console.debugger.has_thread:
            console.debugger.evaluate(expression)
        format = f"/{count * (letters[-1:] in ('i', 's'))}{letters[-1:]}" * bool(letters)
        console.displays[number] = f"{format} {expression}"
    for each in [number] if expression else console.displays:
        show_display(console, each)


@command("undisplay")
def undisplay(console: Console, text: str) -> None:
    """Stop printing displays: those numbered, or all."""
    wanted = numbers(text)
    console.displays = {number: shown for number, shown in console.displays.items() if not wanted(number)}


def _type_named(console: Console, text: str) -> Type:
    scene = console.debugger.scene()
    return parse_type(text, scene) or scene.evaluate(text).type


@command("whatis")
def whatis(console: Console, text: str) -> None:
    """Print the type of an expression."""
    console.say(f"type = {_type_named(console, text).name}")


def _declared(type: Type, name: str) -> str:
    base, bracket, rest = type.name.partition(" [")
    return f"{base}{' ' * (not base.endswith('*'))}{name}{bracket.strip()}{rest}"


@command("ptype")
def ptype(console: Console, text: str) -> None:
    """Print a type, or that of an expression, with its members."""
    type = _type_named(console, text)
    whole = type.target if type.kind is Kind.POINTER else type
    if whole.kind is not Kind.STRUCT:
        console.say(f"type = {type.name}")
        return
    members = (
        f"    {_declared(each.type, each.name)}{f' : {each.bits}' * bool(each.bits)};"
        for each in whole.members()
    )
    console.say(f"type = struct {whole.name} {{", *members, "}" + " *" * (whole is not type))


@command("info registers", "r")
def info_registers(console: Console, text: str) -> None:
    """The current wave's registers.

    info registers [scalar|vector|NAME...]
    """
    debugger = console.debugger
    if not debugger.has_thread:
        raise InputError("The program has no registers now.")
    thread = debugger.thread
    every, scalars = thread.register_names(vectors=True), thread.register_names(vectors=False)
    groups = {"all": every, "general": every, "scalar": scalars, "vector": every[: -len(scalars)]}
    for name in (
        name for word in text.split() or ["all"] for name in groups.get(word, [word.removeprefix("$")])
    ):
        if name != "pc" and not thread.locate_register(name):
            raise InputError(f"Invalid register `{name}'")
        value = debugger.evaluate(f"${name}")
        raw = console.printer("x").text(value)
        natural = "" if value.type.kind is Kind.ARRAY else console.printer().text(value)
        console.say(f"{name:<14} {raw:<19} {natural}".rstrip())


command("info all-registers")(info_registers)
