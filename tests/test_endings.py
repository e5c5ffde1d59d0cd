"""Ctrl-C, a full disk and a closed pipe end a command with a status and no traceback, and lose no file."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.build import assemble_kernel

from wavetank import pool
from wavetank.cli import main

WAVETANK = [sys.executable, "-m", "wavetank"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.hsaco").write_bytes(assemble_kernel("", "gfx942"))


def ending(command, **streams):
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=60, **streams)
    return done.returncode, done.stderr


@pytest.mark.parametrize("arguments", ["--version", "check k.hsaco", "info k.hsaco --format json"])
def test_a_full_disk(arguments):
    with Path("/dev/full").open("w") as full:
        assert ending([*WAVETANK, *arguments.split()], stdout=full) == (2, "error: No space left on device\n")


def test_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        assert ending([*WAVETANK, "disasm", "k.hsaco"], stdout=pipe) == (141, "")


def test_a_closed_stdout():
    assert ending(["sh", "-c", '"$@" >&-', "sh", *WAVETANK, "check", "k.hsaco"]) == (0, "")


PRESSING = """
import signal, sys, time

def press(*_):
    signal.raise_signal(signal.SIGINT)

class InDestructor:
    __del__ = press

class InClass:
    __set_name__ = press

def on_event(event, arguments):
    if event == {event!r} and str(arguments[0]) == {subject!r}:
        {action}

sys.addaudithook(on_event)
from wavetank.cli import main
main(["info", "k.hsaco"])
"""


@pytest.mark.parametrize(
    ("event", "subject", "action"),
    [
        ("import", "click", "press()"),
        ("import", "msgspec", "press()"),
        ("open", "k.hsaco", "type('Made', (), {'field': InClass()})"),
        ("open", "k.hsaco", "InDestructor(); [time.sleep(0.01) for _ in range(3000)]"),
    ],
)
def test_ctrl_c_at_awkward_moments(event, subject, action):
    script = PRESSING.format(event=event, subject=subject, action=action)
    status, errors = ending([sys.executable, "-c", script])
    assert status == 130
    assert errors in ("", "interrupted\n")


def press_or_sleep(number):
    if number == 0:
        os.kill(os.getppid(), signal.SIGINT)
    Path(f"started{number}").touch()
    time.sleep(0.05)


def test_ctrl_c_drops_the_work_that_the_pool_has_not_started(monkeypatch):
    monkeypatch.setattr(pool, "can_fork", lambda: True)
    with pytest.raises(KeyboardInterrupt):
        list(pool.results(press_or_sleep, range(1000), 2))
    assert len(list(Path().glob("started*"))) < 500
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_page_replaces_only_another_page():
    def fit(page):
        return CliRunner().invoke(main, ["fit", "k.hsaco", "--html", page]).exit_code

    Path("index.html").write_text("<!doctype html><title>Mine</title>")
    Path("link.html").symlink_to("k.hsaco")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert [fit(name) for name in ("k.hsaco", "link.html", "index.html", "absent/page.html")] == [2] * 4
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert [fit("page.html"), fit("page.html")] == [0, 0]
