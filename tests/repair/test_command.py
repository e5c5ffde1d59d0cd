"""Assembly source, the command, and its page."""

import json
import re
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support import examples
from support.build import assembly_text, compile_text
from support.tools import ROOT

import wavetank
from wavetank.cli import main

# Lines with + are those that `fix` adds, and those with - the ones that it takes away.
BODY = """\
\ts_load_dwordx2 s[4:5], s[0:1], 0x0   ; caf\xe9: the pointer
/* s_waitcnt lgkmcnt(0)
   v_mov_b32 v9, v9 */
+\ts_waitcnt lgkmcnt(0)
\tglobal_load_dword v1, v0, s[4:5]     // first
.macro bump r
    v_add_f32 \\r, 1.0, \\r
.endm
-loop: v_mov_b32 v2, v1 ; uses it
+loop: s_waitcnt vmcnt(0)
+      v_mov_b32 v2, v1 ; uses it
\tglobal_load_dword v3, v0, s[4:5]
\tglobal_load_dword v4, v0, s[4:5]
-\ts_waitcnt  vmcnt(2)   ; too weak
+\ts_waitcnt vmcnt(1)    ; too weak
\tbump v3
+\ts_waitcnt vmcnt(0)
\tbump v4
.if 0
\tv_mov_b32 v2, v1
.endif
.rept 2
\tglobal_load_dword v5, v0, s[4:5]
+\ts_waitcnt vmcnt(0)
\tv_mov_b32 v6, v5
.endr"""


def version(sign):
    other = "+-".replace(sign, "")
    lines = (line.removeprefix(sign) for line in BODY.split("\n") if not line.startswith(other))
    return assembly_text("\n".join(lines), "gfx942")


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("suffix", "encoding", "newline"),
    [(".s", "utf-8", "\n"), (".s", "utf-8-sig", "\r\n"), (".s", "latin-1", "\r"), (".S", "utf-8", "\r\n")],
)
def test_source_keeps_everything_else(suffix, encoding, newline, tmp_path):
    faulty, sound = (version(sign).rstrip().replace("\n", newline).encode(encoding) for sign in "-+")
    (path := tmp_path / f"my k{suffix}").write_bytes(faulty)
    assert wavetank.fix(path).data == sound
    assert path.read_bytes() == faulty
    path.write_bytes(sound)
    assert wavetank.fix(path).changes == []


def test_a_macro_from_another_file_is_refused(tmp_path):
    (tmp_path / "m.inc").write_text(".macro get\ns_load_dword s4, s[0:1], 0\nv_mov_b32 v1, s4\n.endm\n")
    (tmp_path / "k.s").write_text(assembly_text('.include "m.inc"\nget', "gfx942"))
    for options in ({}, {"strict_waits": True}):
        with pytest.raises(wavetank.UnsupportedError, match="no line of its own"):
            wavetank.fix(tmp_path / "k.s", **options)


@pytest.mark.parametrize(
    "edit", ["with .long 0 before .amdhsa_kernel", "with s_nop 0 between .p2align 8 and k:"]
)
def test_source_settings(edit, tmp_path):
    text = examples.TEXT_EDITS[edit](assembly_text("s_nop 0", "gfx1100", lds=64))
    text = text.replace("[1, 2]", "\n  - 1\n  - 1").replace("size: 64", "size: 32 # LDS")
    (path := tmp_path / "k.s").write_text(text)
    fixed = wavetank.fix(path)
    assert fixed.findings == []
    assert b"size: 64 # LDS" in fixed.data


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.s").write_text(version("-"))
    (tmp_path / "k.hsaco").write_bytes(data := compile_text(version("-"), ".s", "gfx942"))
    return data


def test_the_input_changes_only_when_asked(faulty, tmp_path):
    path = tmp_path / "k.hsaco"
    path.chmod(0o750)
    for arguments in (
        [],
        ["-o", "./k.hsaco"],
        ["-o", "k.s"],
        ["-o", "no/folder"],
        ["--in-place", "--extract"],
    ):
        assert run("fix", path, *arguments).exit_code == 2
    assert "+ s_waitcnt lgkmcnt(0)" in run("fix", path, "--diff", "-o", "out").stdout
    assert "\n+\ts_waitcnt lgkmcnt(0)\n" in run("fix", "k.s", "--diff").stdout
    assert (path.read_bytes(), sorted(each.name for each in tmp_path.iterdir())) == (
        faulty,
        ["k.hsaco", "k.s"],
    )
    assert run("fix", path, "--in-place").exit_code == run("check", path).exit_code == 0
    assert path.stat().st_mode & 0o777 == 0o750


def test_the_output_replaces_only_an_earlier_one(faulty, tmp_path):
    (tmp_path / "k.s").write_text(f'.include "macros.s"\n{version("-")}')
    kept = {"macros.s": ".set unused, 1\n", "notes.txt": "to do\n", "k.hip": "__global__ void k() {}\n"}
    for name, text in kept.items():
        (tmp_path / name).write_text(text)
    for source, output in [("k.s", "macros.s"), ("k.s", "k.hip"), ("k.hsaco", "notes.txt")]:
        assert run("fix", source, "-o", output).exit_code == 2
        assert (tmp_path / output).read_text() == kept[output]
    for source, output in [("k.s", "out.s"), ("k.hsaco", "out.hsaco")] * 2:
        assert run("fix", source, "-o", output).exit_code == 0


def test_what_remains_sets_the_status(tmp_path):
    text = assembly_text("s_load_dword s4, s[0:1], 64\nv_mov_b32 v1, s4", "gfx942")
    (tmp_path / "k.s").write_text(text)
    result = run("fix", tmp_path / "k.s", "-o", tmp_path / "out.s")
    assert result.exit_code == 1
    assert all(
        part in result.stdout for part in ("kernarg-read-past-block", "out.s:7", "which argument layout")
    )
    report = json.loads(run("fix", tmp_path / "k.s", "--diff", "--format", "json").stdout)
    assert [len(report[key]) for key in ("changes", "decisions", "findings")] == [1, 1, 1]


@pytest.mark.parametrize("name", ["missing", "text", "k.cl", "."])
def test_bad_input(name, tmp_path):
    for each in ("text", "k.cl"):
        (tmp_path / each).write_text("kernel void k() {}")
    result = run("fix", tmp_path / name, "--diff")
    assert (result.exit_code, result.stderr[:7]) == (2, "error: ")


def test_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/fix.md").read_text()
    (tmp_path / "k.s").write_text(assembly_text(re.search(r"```asm\n(.*?)\n```", page, re.S)[1], "gfx942"))
    sessions = re.findall(r"^\$ wavetank (.*)\n((?:[^$`].*\n)*)", page, re.M)
    assert len(sessions) > 2
    for command, output in sessions:
        assert run(*shlex.split(command)).output == output
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})


def test_a_pipe_gets_the_result_and_nothing_else(tmp_path):
    (path := tmp_path / "k.s").write_text(version("-"))
    command = [sys.executable, "-m", "wavetank", "fix", path, "-o", "/dev/stdout"]
    done = subprocess.run(command, capture_output=True, check=True, timeout=120)
    assert done.stdout.decode() == version("+")
