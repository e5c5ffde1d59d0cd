"""A cached build is used while nothing that decides it has changed, and never after."""

import os
import shlex
from pathlib import Path

import pytest
from support.disk import file_size_limit

import wavetank
from wavetank import objects, toolchain
from wavetank.isa.targets import target
from wavetank.toolchain import builder
from wavetank.toolchain.programs import find_compiler

GFX942 = target("gfx942")
VARIABLE = 'extern "C" { __device__ int value = VALUE; }\n'
ONE, TWO = "#define VALUE 1\n", "#define VALUE 2\n"
ASSEMBLED = ".pushsection .data\n.globl value\n.type value,@object\nvalue: .long {}\n.popsection\n"


@pytest.fixture(autouse=True)
def compilations(tmp_path, monkeypatch):
    """Works in an empty folder with an empty cache, and lists the jobs that were really compiled."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("WAVETANK_CACHE", str(tmp_path / "cache"))
    jobs, real = [], builder._compile
    monkeypatch.setattr(builder, "_compile", lambda job, text: jobs.append(job) or real(job, text))
    return jobs


def save(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def value(name="k.hip", flags="", **options):
    code = objects.CodeObject(toolchain.build(name, GFX942, flags=flags.split(), **options))
    return code.read(code.variables["value"].address, 1)[0]


def probe(condition):
    return f"#if {condition}\n{TWO}#else\n{ONE}#endif\n"


# The start of the source, clang's flags, the files at first, and those that are saved later.
TRACKED = {
    "__has_include": (probe('__has_include("tune.h")'), "", {}, {"tune.h": ""}),
    "a folder that appears": (probe("__has_include(<a/b.h>)"), "-isystem new", {}, {"new/a/b.h": ""}),
    "a probe of the parent folder": (probe('__has_include("../up.h")'), "", {}, {"../up.h": ""}),
    "#embed": ('constexpr int VALUE =\n#embed "v.bin"\n;', "-w", {"v.bin": "\1"}, {"v.bin": "\2"}),
    "an earlier folder": ("#include <v.h>", "-isystem a -idirafter b", {"b/v.h": ONE}, {"a/v.h": TWO}),
    "beside a header": (
        "#include <x/outer.h>",
        "-Ia -Ib",
        {"a/x/outer.h": '#include "y/v.h"', "b/y/v.h": ONE},
        {"a/x/y/v.h": TWO},
    ),
    "a system header is hidden": (f"{ONE}#include <iso646.h>", "-w -Ia", {}, {"a/iso646.h": TWO}),
    "a file of flags": ("", "@flags", {"flags": "-DVALUE=1"}, {"flags": "-DVALUE=2"}),
}
UNTRACKED = {
    "a probe in a macro": ("#define HAS(x) __has_include(<x>)\n" + probe("HAS(t.h)"), "-I.", {}, {"t.h": ""}),
    "a probe of a macro": (probe("__has_include(NAME)"), '-DNAME="t.h"', {}, {"t.h": ""}),
}


@pytest.mark.parametrize("case", TRACKED | UNTRACKED)
def test_a_change_of_headers_is_seen(case, compilations):
    start, flags, before, after = (TRACKED | UNTRACKED)[case]
    save({"k.hip": f"{start}\n{VARIABLE}", **before})
    assert value(flags=flags) == 1
    if case in TRACKED:
        save({"unrelated.h": ""})
        assert (value(flags=flags), len(compilations)) == (1, 1)
    save(after)
    assert value(flags=flags) == 2


@pytest.mark.parametrize(
    ("name", "text", "included"),
    [
        ("k.hip", r'__global__ void k() { asm(".include \"body\""); }', ASSEMBLED.format),
        ("k.ll", r'module asm ".include \22body\22"', ASSEMBLED.format),
        ("k.ll", r'module asm ".data\0A.type value,@object\0Avalue: .INCBIN \22body\22"', chr),
    ],
)
def test_files_that_inline_assembly_reads(name, text, included):
    save({name: text})
    for number in (1, 2):
        save({"body": included(number)})
        assert value(name) == number


def test_the_date(compilations):
    save({"k.hip": "#define VALUE __TIME__[7]\n" + VARIABLE})
    for _ in range(2):
        assert chr(value()).isdigit()
    assert len(compilations) == 2


def test_variables_links_and_the_working_folder(monkeypatch):
    save({"k.hip": f"#include <v.h>\n{VARIABLE}", "one/v.h": ONE, "two/v.h": TWO})
    source, link = Path("k.hip").absolute(), Path("link")
    for number, folder in enumerate(("one", "two"), 1):
        link.unlink(missing_ok=True)
        link.symlink_to(folder)
        assert value(flags="-Ilink") == number
        with monkeypatch.context() as patch:
            patch.setenv("CPATH", folder)
            assert value() == number
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            assert value(source, "-I.") == number


def test_a_compiler_that_changes_behind_a_wrapper():
    compiler = find_compiler(None, None)
    clang = f'exec {shlex.join(compiler.clang)} "$@" $(cat options)'
    lld = f'exec {shlex.join(compiler.lld)} "$@"'
    save({"bin/clang": f"#!/bin/sh\n{clang}", "bin/ld.lld": f"#!/bin/sh\n{lld}"})
    for program in Path("bin").iterdir():
        program.chmod(0o755)
    save({"k.cl": "global int value = VALUE;"})
    for number in (1, 2):
        save({"options": f"-DVALUE={number} -mllvm -amdgpu-internalize-symbols=0"})
        assert value("k.cl", clang="bin/clang") == number


def test_a_header_that_is_saved_during_the_build(monkeypatch):
    save({"k.hip": f'#include "v.h"\n{VARIABLE}', "v.h": ONE})
    before, real = Path("v.h").stat(), builder.run

    def run_then_save(*arguments):
        said = real(*arguments)
        save({"v.h": TWO})
        os.utime("v.h", ns=(before.st_atime_ns, before.st_mtime_ns))
        return said

    with monkeypatch.context() as patch:
        patch.setattr(builder, "run", run_then_save)
        assert value() == 1
    assert value() == 2


def test_a_full_disk_is_named():
    save({"k.cl": "kernel void k() {}"})
    with pytest.raises(wavetank.InputError, match="File too large"), file_size_limit(100):
        toolchain.build("k.cl", GFX942)
