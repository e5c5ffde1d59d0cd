"""Other people's text cannot control a terminal or forge a line, and their line tables reveal no files."""

import json
import os
import pty
import random
import re
import sys
import traceback
import tty
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support.build import assemble_kernel, compile_text

import wavetank
from wavetank.cli import main
from wavetank.debugger.adapter.views import Views
from wavetank.findings import Source
from wavetank.findings.sources import source_line
from wavetank.findings.text import inert, one_line, own_line, printable
from wavetank.machine.services import Screen

HOSTILE = "::error::a\nerror[forged]: b\r\x1b[2J\x9b\u202e##[error]\n  ::error::c"
UNSAFE = re.compile(
    r"[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u202a-\u202e]|^\s*(::error::|error\[forged)|##\[", re.M
)
PLACEHOLDER = "k" * len(HOSTILE.encode())
LATE = """__global__ void late(int *x) {
  int v; asm volatile("global_load_dword %0, %1, off" : "=&v"(v) : "v"(x)); x[1] = v + 1; }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def output_of(*arguments):
    """With colour allowed, since click would otherwise strip the very codes that are looked for."""
    result = CliRunner().invoke(main, arguments, color=True, catch_exceptions=False)
    return result.output_bytes.decode()


def hostile_object():
    """A faulty kernel, whose name is also that of its file."""
    data = assemble_kernel("global_store_dword v[0:1], v0, off", "gfx942", name=PLACEHOLDER)
    Path(HOSTILE).write_bytes(data.replace(PLACEHOLDER.encode(), HOSTILE.encode()))
    return HOSTILE


RUN = "--block 64 i32[1]"


@pytest.mark.parametrize(
    "command",
    [
        *(f"check --format {each}" for each in ("text", "json", "sarif", "github")),
        *(f"fit --block 2048 --format {each}" for each in ("text", "json", "c")),
        *("info", "info --brief", "info --format json", "disasm", "fix --diff"),
        *("info -k absent", "info --target gfx1100", "check -k absent", "build --target gfx942"),
        *(f"run {RUN}", f"run {RUN} --format json", f"run {RUN} --checks bounds --ignore all"),
        f"debug {RUN} --batch -ex start -ex bt -ex disassemble -ex i_functions -ex i_threads -ex continue",
    ],
)
def test_names_in_every_command(command):
    name, *options = (word.replace("_", " ") for word in command.split())
    output = output_of(name, hostile_object(), *options)
    assert "forged" in output
    assert not UNSAFE.search(output)


def test_json_keeps_names_exact():
    document = json.loads(output_of("info", hostile_object(), "--format", "json"))
    assert document["objects"][0]["kernels"][0]["name"] == HOSTILE


def test_usage_errors_and_compilers_messages():
    Path("k.cl").write_text('_Static_assert(0, "\\n::error::x"); // \x1b[2J\n#line 1 "::error::y"\nnonsense')
    for arguments in (["info", "a", HOSTILE], ["check", "k.cl", "--target", "gfx942"]):
        output = output_of(*arguments)
        assert "error::" in output
        assert not UNSAFE.search(output)


def test_python_s_exceptions():
    module = wavetank.Device("gfx942", threads=1).load(hostile_object())
    attempts = [lambda: module["absent"], lambda: wavetank.check(HOSTILE + "x")]
    attempts += [lambda: module[HOSTILE](1, 64, []), lambda: module[HOSTILE](1, 64, [np.zeros(1, "i4")])]
    for attempt in attempts:
        with pytest.raises(wavetank.Error) as caught:
            attempt()
        shown = "".join(traceback.format_exception_only(caught.value))
        assert "forged" in shown
        assert not UNSAFE.search(shown)


def test_random_text_is_made_safe_once_and_for_all():
    pieces = [*"\n\n\r\x1b\x85\u202e :#[\té", "::error::", "error[forged]", "error", "##["]
    generator = random.Random(1)
    for _ in range(500):
        text = "".join(generator.choices(pieces, k=12))
        for make_safe in (inert, printable, own_line):
            assert not UNSAFE.search(make_safe(text))
            assert make_safe(make_safe(text)) == make_safe(text)
        screen = Screen()
        assert "".join(screen(bytes([byte])) for byte in text.encode()) == inert(text)


def test_a_message_s_later_lines_are_marked():
    said = "cannot build k.s:\nk.s:2:1: error: invalid instruction\nv_bogus v0\n        ^"
    assert printable(said).splitlines()[1:] == [
        "k.s:2:1: error: invalid instruction",
        "  | v_bogus v0",
        "  |         ^",
    ]


def test_ordinary_text_is_left_alone():
    for text in ("größe 数 = 5%\t\\n", "error[3] = 0.5", "error: too big", "void a::b<int>(int*)"):
        assert inert(text) == printable(text) == own_line(text) == text
    assert one_line("  ::global(x);") == "  ::global(x);"


PRINTED = b"a\x1b[2J\r\xff\n::error::b\n"


def print_to(file, monkeypatch):
    source = r'kernel void k() { printf("a%c[2J\r%c\n", 27, 255); printf(":"); printf(":error::b\n"); }'
    kernel = wavetank.Device("gfx942", threads=1).load(compile_text(source, ".cl", "gfx942"))["k"]
    monkeypatch.setattr(sys, "stdout", file)
    print("first", end=" ")
    kernel(1, 1, [])


def test_printf_is_exact_in_a_file(monkeypatch):
    with Path("out").open("w") as file:
        print_to(file, monkeypatch)
    assert Path("out").read_bytes() == b"first " + PRINTED


def test_printf_is_safe_on_a_terminal(monkeypatch):
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    with os.fdopen(ours, "rb") as screen, os.fdopen(theirs, "w") as terminal:
        print_to(terminal, monkeypatch)
        assert [screen.readline(), screen.readline()] == [rb"first a\x1b[2J\r\xff" b"\n", b":\\:error::b\n"]


@pytest.mark.parametrize(("name", "quoted"), [("private.toml", False), ("link.h", False), ("real.h", True)])
def test_a_line_table_brings_in_only_sources(name, quoted):
    for file in ("private.toml", "real.h"):
        Path(file).write_text("SECRET\n" * 3)
    Path("link.h").symlink_to("private.toml")
    # The path is relative, and stays so, so that the build is shared between runs.
    source = f'#line 1 "{name}"\n{LATE}'
    Path("k.hsaco").write_bytes(compile_text(source, ".hip", "gfx942", "-fdebug-compilation-dir=."))
    output_of("fit", "k.hsaco", "--html", "page.html")
    outputs = [Path("page.html").read_text(), output_of("check", "k.hsaco"), output_of("disasm", "k.hsaco")]
    outputs.append(
        output_of("debug", "k.hsaco", "--block", "1", "i32[2]", "--batch", "-ex=start", "-ex=list")
    )
    assert ["SECRET" in output for output in outputs] == [quoted] * 4


def test_an_editor_is_sent_only_to_sources():
    sent = [Views().place(Source(file, 1))["source"] for file in ("/k.hip", "/home/.netrc")]
    assert sent == [{"name": "k.hip", "path": "/k.hip"}, {"name": ".netrc"}]


def test_which_files_are_sources():
    sources = ["k.hip", "K.CU", "k.cl", "k.c", "k.hpp", "k.S", "k.py", "k.f90", "include/c++/12/complex"]
    others = ["id_rsa", ".env", ".c", "k.hip.json", "key.pem", "include/token", "folder.c/notes.txt"]
    for name in sources + others:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("text")
    Path("binary.c").write_text("text\n\0")
    Path("linked.c").symlink_to("k.hip")
    Path("up.c").symlink_to("folder.c")
    os.mkfifo("pipe.c")
    names = [*sources, "linked.c", *others, "binary.c", "pipe.c", "up.c/notes.txt", "k.c/../.env", "a\0.c"]
    assert [name for name in names if source_line(Source(name, 1))] == [*sources, "linked.c"]
