"""Builds HIP programs as users do, and runs them under `wavetank exec`."""

import functools
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from support.services import device_libs
from support.tools import ROOT, need_file, need_program
from wavetank import cache
from wavetank.isa.targets import target as parse_target
from wavetank.runtime import server
from wavetank.runtime.forwarder.libraries import link_folder

PROGRAMS = ROOT / "tests/runtime/programs"
EXEC = [sys.executable, "-m", "wavetank", "exec"]
DEBIAN_HIP = "/usr/lib/x86_64-linux-gnu/libamdhip64.so"


@functools.cache
def libraries():
    with ExitStack() as cleanup:
        return link_folder(server.apis(), cleanup)


def header_options(headers):
    if headers == "debian":
        need_file("/usr/include/hip/hip_runtime.h")
        return ["--rocm-path=/usr", "--hip-version=5.2.21153", "-D__AMDGCN_WAVEFRONT_SIZE=64"]
    root = device_libs().parent
    return [f"--rocm-path={root}", f"-isystem{root}/include", "--hip-version=7.1.0"]


def _controls(target, folder):
    """What ROCm's small control libraries would tell the device libraries."""
    chip = parse_target(target)
    digits = chip.name.removeprefix("gfx")
    isa = 1000 * int(digits[:-2]) + 100 * int(digits[-2], 16) + int(digits[-1], 16)
    flags = dict.fromkeys(("finite_only_opt", "unsafe_math_opt", "daz_opt"), 0)
    flags |= {"correctly_rounded_sqrt32": 1, "wavefrontsize64": int(min(chip.wave_sizes) == 64)}
    values = {name: f"i8 {value}" for name, value in flags.items()}
    values |= {"ISA_version": f"i32 {isa}", "ABI_version": "i32 600"}
    lines = [f"@__oclc_{name} = linkonce_odr addrspace(4) constant {value}" for name, value in values.items()]
    # Debian's headers call a function that newer device libraries have dropped.
    lines.append("define void @__atomic_work_item_fence(i32, i32, i32) { fence seq_cst ret void }")
    (folder / "controls.ll").write_text("\n".join(lines))
    command = [
        "clang-22",
        "-w",
        "-target",
        "amdgcn-amd-amdhsa",
        "-nogpulib",
        "-emit-llvm",
        "-c",
        "controls.ll",
    ]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "controls.bc"


@functools.cache
def build(name, headers="triton", target="gfx942", *flags):
    """A program from tests/runtime/programs, or any path. Compiling is slow, so it is kept between runs."""
    source, compiler = PROGRAMS / name, need_program("clang++-22")
    options = ["-x", "hip", "-std=c++17", "-w", "-O1", "-gline-tables-only", f"--offload-arch={target}"]
    options += [*header_options(headers), *flags]
    # Debian's headers go with Debian's library, so those programs ask for its soname and symbol versions.
    library = [need_file(DEBIAN_HIP)] if headers == "debian" else [f"-L{libraries()}", "-lamdhip64"]
    key = repr([options, source, *(path.read_text() for path in (source, PROGRAMS / "check.h"))])
    program = cache.folder() / "programs" / hashlib.sha256(key.encode()).hexdigest()[:16] / source.stem
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
            folder = Path(scratch)
            for bitcode in (device_libs() / "ocml.bc", device_libs() / "ockl.bc", _controls(target, folder)):
                options += [f"--hip-device-lib-path={bitcode.parent}", f"--hip-device-lib={bitcode.name}"]
            linking = ["-x", "none", "-no-hip-rt", *library, "-pthread", "-o", folder / "program"]
            subprocess.run([compiler, *options, source, *linking], check=True)
            (folder / "program").replace(program)
    return program


class Run(NamedTuple):
    status: int
    out: str
    err: str
    findings: list[dict]

    @property
    def rules(self):
        return [finding["rule"] for finding in self.findings if finding["severity"] != "note"]


def run(*command, options=(), **environment):
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        line = [*EXEC, "--report", report, *options, "--", *command]
        done = subprocess.run(
            list(map(str, line)), capture_output=True, text=True, env=os.environ | environment
        )
        findings = json.loads(report.read_text())["findings"] if report.exists() else []
    return Run(done.returncode, done.stdout, done.stderr, findings)


def passes(*command, **keywords):
    """Runs a program that checks its own results, and gives what it printed."""
    done = run(*command, **keywords)
    assert (done.status, done.rules) == (0, []), done.out + done.err
    return done.out
