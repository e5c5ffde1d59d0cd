"""Commands that show and change values."""

import re

from wavetank.debugger.console.core import Console, Display, command, numbers
from wavetank.debugger.console.running import UNCHECKED
from wavetank.debugger.console.showing import EXAMINED, instruction_line, remember, show_display
from wavetank.debugger.inspection import types
from wavetank.debugger.inspection.expressions import parse_type
from wavetank.debugger.inspection.symbols import code_offset
from wavetank.debugger.inspection.threads import Address
from wavetank.debugger.inspection.types import Kind, Type
from wavetank.debugger.inspection.values import FORMATS, Value, quoted
from wavetank.findings import InputError
from wavetank.findings.text import own_line

_SIZES = {"b": 1, "h": 2, "w": 4, "g": 8}
_USUAL_SIZES = {"a": "g", "c": "b"}  # of the formats that have one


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
    """Also warns if an assignment in it has turned the sanitizers off."""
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
    # gdb's "{TYPE} ADDRESS" is C's "*(TYPE*)(ADDRESS)".
    evaluate(console, re.sub(r"^\{([^}]+)\}\s*([^=]+)", r"*(\1*)(\2)", text))


@command("x", repeats=True)
def examine(console: Console, text: str) -> None:
    """Examine memory.

    x[/COUNT FORMAT SIZE] ADDRESS
    FORMAT is one of print's, s (string) or i (instruction). SIZE is b, h, w or g.
    """
    cursors = console.cursors
    count, letters, expression = _split_format(text, FORMATS + "ibhwg")
    address = console.debugger.place_of(expression) if expression else cursors.examined
    if address is None:
        raise InputError("Argument required (starting display address).")

    # What is not given is as it was last time.
    format = next((letter for letter in letters if letter not in _SIZES), cursors.examine_format)
    usual_size = _USUAL_SIZES.get(format, cursors.examine_size)
    if format == "f" and usual_size == "b":  # no float is so small
        usual_size = "w"
    cursors.examine_format = format
    cursors.examine_size = next((letter for letter in letters if letter in _SIZES), usual_size)
    if text:
        cursors.examine_count = int(count or 1)

    if format in EXAMINED:
        show = _show_instruction if format == "i" else _show_string
        for _ in range(cursors.examine_count):
            address = show(console, address)
    else:
        address = _show_numbers(console, address, cursors.examine_count, format, _SIZES[cursors.examine_size])
    cursors.examined = address


def _say_at(console: Console, address: Address, cells: list[str]) -> None:
    console.say(f"{address}{console.label(address.offset)}:\t" + "\t".join(cells))


# Each of these gives the address after what it has shown.


def _show_numbers(console: Console, address: Address, count: int, format: str, size: int) -> Address:
    memory = console.debugger.scene().memory
    type = types.FLOATS.get(size, types.CHAR) if format == "f" else types.integer(size, True)
    printer = console.printer("z" if format == "x" else format)
    digits = 8 * size if format == "t" else 0
    per_line = min(16 // size, 8)
    for first in range(0, count, per_line):
        start = address
        cells = []
        for _ in range(min(per_line, count - first)):
            cells.append(printer.text(Value(type, memory.read(address, size))).zfill(digits))
            address = address.plus(size)
        _say_at(console, start, cells)
    return address


def _show_string(console: Console, address: Address) -> Address:
    memory = console.debugger.scene().memory
    data = b""
    while len(data) < console.elements and (byte := memory.read(address.plus(len(data)), 1)) != b"\0":
        data += byte
    _say_at(console, address, [quoted(data, '"')])
    return address.plus(len(data) + 1)


def _show_instruction(console: Console, address: Address) -> Address:
    symbols = console.debugger.symbols
    offset = code_offset(address.offset, console.debugger.base)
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
        letter = letters[-1:]
        console.displays[number] = Display(expression, letter, count if letter in EXAMINED else "")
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
    """As C would declare it: the name goes before an array's brackets."""
    base, bracket, rest = type.name.partition(" [")
    space = "" if base.endswith("*") else " "
    return f"{base}{space}{name}{bracket.strip()}{rest}"


@command("ptype")
def ptype(console: Console, text: str) -> None:
    """Print a type, or that of an expression, with its members."""
    type = _type_named(console, text)
    whole = type.target if type.kind is Kind.POINTER else type
    if whole.kind is not Kind.STRUCT:
        console.say(f"type = {type.name}")
        return
    lines = [f"type = struct {whole.name} {{"]
    for member in whole.members():
        width = f" : {member.bits}" if member.bits else ""
        lines.append(f"    {_declared(member.type, member.name)}{width};")
    console.say(*lines, "} *" if type.kind is Kind.POINTER else "}")


@command("info all-registers")
@command("info registers", "r")
def info_registers(console: Console, text: str) -> None:
    """The current wave's registers.

    info registers [scalar|vector|NAME...]
    """
    debugger = console.debugger
    if not debugger.has_thread:
        raise InputError("The program has no registers now.")
    thread = debugger.thread
    groups = {
        "all": thread.register_names(vectors=True),
        "general": thread.register_names(vectors=True),
        "scalar": thread.register_names(vectors=False),
        "vector": thread.vector_register_names(),
    }
    names = []
    for word in text.split() or ["all"]:
        names += groups.get(word, [word.removeprefix("$")])
    for name in names:
        if name != "pc" and not thread.locate_register(name):
            raise InputError(f"Invalid register `{name}'")
        value = debugger.evaluate(f"${name}")
        raw = console.printer("x").text(value)
        natural = "" if value.type.kind is Kind.ARRAY else console.printer().text(value)
        console.say(f"{name:<14} {raw:<19} {natural}".rstrip())
