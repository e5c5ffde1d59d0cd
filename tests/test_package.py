"""The package as users install it, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from support import manual
from support.build import compile_text
from support.tools import ROOT, need_module, need_program


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **options
    ).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a clone would hold."""
    folder, git = tmp_path_factory.mktemp("clone"), need_program("git")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(ROOT / "src", folder / "src")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        run(git, *command, cwd=folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_a_code_object_with_no_compiler(way, repository, tmp_path):
    need_module("hatchling")
    pip, source = [sys.executable, "-m", "pip"], f"git+{repository.as_uri()}"
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if way == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, repository)
        (source,) = tmp_path.glob("*.whl")
    run(*pip, "install", *offline, "--no-compile", "--target", tmp_path / "site", source)
    assert (tmp_path / "site/wavetank/py.typed").exists()
    (tmp_path / "site/ziglang.py").write_text("raise ImportError")
    (tmp_path / "k.hsaco").write_bytes(
        compile_text((ROOT / "examples/saxpy.cu").read_text(), ".cu", "gfx1151")
    )
    # -S keeps the checkout, which a .pth file adds, off the path.
    path = os.pathsep.join(
        [str(tmp_path / "site"), *(each for each in sys.path if each.endswith("-packages"))]
    )
    arguments = [
        "run",
        "k.hsaco",
        "--grid",
        "4",
        "--block",
        "256",
        "2.5",
        "f32[1024]=2",
        "f32[1024]=1",
        "1024",
    ]
    environment = os.environ | {"PYTHONPATH": path, "PATH": ""}
    assert "min 6  max 6" in run(
        sys.executable, "-S", "-m", "wavetank", *arguments, cwd=tmp_path, env=environment
    )


def test_ci_runs_the_readme_s_test_command():
    commands = [text.strip() for language, text in manual.blocks("README.md") if language == "sh"]
    assert commands[1].replace(" && ", "\n") in (ROOT / ".ci/run").read_text()
    assert "max 2558.5" in manual.output_of(f"cd {ROOT} && " + re.search(r"wavetank run .*", commands[0])[0])
