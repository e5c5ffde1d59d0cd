"""Finding and running clang, lld and ROCm."""

import importlib.util
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wavetank.findings import InputError, UnsupportedError
from wavetank.findings.errors import installing
from wavetank.isa.targets import Target

_CLANGS = ("clang-22", "clang", "clang-21", "clang-20", "clang-19")
_BITCODE_FOLDERS = ("amdgcn/bitcode", "lib/amdgcn/bitcode", "lib/llvm/lib/clang/*/lib/amdgcn/bitcode")
_SYSTEM_ROCM = "/opt/rocm"


@dataclass(frozen=True, slots=True)
class Rocm:
    root: Path
    bitcode: Path

    @property
    def has_hip(self) -> bool:
        return (self.root / "include/hip/hip_runtime.h").is_file()


@dataclass(frozen=True, slots=True)
class Compiler:
    clang: tuple[str, ...]
    lld: tuple[str, ...]
    zig_lib: Path | None = None  # where the ziglang wheel keeps its C and C++ headers


def find_rocm(choice: str | os.PathLike[str] | bool, target: Target) -> Rocm | None:
    """The ROCm to build with. One that nobody named is used only if it knows the target."""
    if choice is True:
        choice = os.environ.get("WAVETANK_ROCM") or True
    if choice is False or choice == "off":
        return None
    usual = os.environ.get("ROCM_PATH") or _SYSTEM_ROCM
    root = Path(usual if choice is True else choice)
    wanted = f"oclc_isa_version_{target.name.removeprefix('gfx')}.bc"
    for folder in _BITCODE_FOLDERS:
        for library in root.glob(f"{folder}/{wanted}"):
            return Rocm(root, library.parent)
    if choice is True:
        return None
    raise InputError(f"{root} is not a ROCm with device libraries for {target.name}: it has no {wanted}")


def find_compiler(choice: str | os.PathLike[str] | None, rocm: Rocm | None) -> Compiler:
    """The clang that was asked for, else ROCm's, else the ziglang wheel's, else one on the PATH."""
    if choice := choice or os.environ.get("WAVETANK_CLANG"):
        if clang := shutil.which(choice):
            return _with_linker(clang)
        raise InputError(f"the chosen compiler, {choice}, is not a program that can be run")
    for folder in ("llvm/bin", "lib/llvm/bin"):
        if rocm and (clang := shutil.which("clang", path=rocm.root / folder)):
            return _with_linker(clang)
    wheel = importlib.util.find_spec("ziglang")
    if wheel and wheel.origin and (zig := shutil.which("zig", path=Path(wheel.origin).parent)):
        return Compiler((zig, "clang"), (zig, "ld.lld"), Path(zig).parent / "lib")
    for name in _CLANGS:
        if clang := shutil.which(name):
            return _with_linker(clang)
    raise UnsupportedError(
        f"building source needs a compiler: {installing('build')}, "
        "or set WAVETANK_CLANG to a clang that has ld.lld beside it"
    )


def _with_linker(clang: str) -> Compiler:
    name = Path(clang).name
    lld = shutil.which("ld.lld", path=Path(clang).resolve().parent)
    if not lld and "clang" in name:  # clang-22 comes with ld.lld-22
        lld = shutil.which(name.replace("clang", "ld.lld", 1))
    lld = lld or shutil.which("ld.lld")
    if not lld:
        raise UnsupportedError(
            f"found {clang} but no ld.lld to link with: install lld, or {installing('build')}"
        )
    return Compiler((clang,), (lld,))


def run(command: Sequence[str], failure: str) -> str:
    """Run a tool and return its warnings. If it fails, the error is `failure` and what the tool said."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{failure}: cannot run {command[0]}: {error}") from error
    said = done.stdout.decode(errors="replace").rstrip()
    if done.returncode:
        raise InputError(f"{failure}:\n{said or f'{command[0]} ended with status {done.returncode}'}")
    return said
