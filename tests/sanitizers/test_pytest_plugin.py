"""The `gpu` fixture, as a user's project sees it."""

import json
import subprocess
import sys

import pytest

from wavetank.pytest_plugin import KernelWarning

TESTS = """
import numpy as np, pytest

def launch(gpu, count, **options):
    gpu.load("fill.hip")["fill"](1, 64, [np.zeros(count, "i4")], **options)

def test_sound(gpu):
    assert gpu.checks == "default"
    launch(gpu, 64)

def test_overrun(gpu):
    launch(gpu, 60, stream=gpu.stream())

@pytest.mark.gpu("gfx1201", units=4)
def test_marked(gpu):
    assert (gpu.target.name, gpu.model.units) == ("gfx1201", 4)
"""


def test_targets_checks_and_readable_failures_under_xdist(tmp_path):
    (tmp_path / "fill.hip").write_text("__global__ void fill(int *p) { p[threadIdx.x] = 1; }")
    (tmp_path / "test_fill.py").write_text(TESTS)
    (tmp_path / "pytest.ini").write_text("[pytest]\ngpu_checks = default\n")
    command = [sys.executable, "-m", "pytest", "-n", "2", "--gpu-targets", "gfx942,gfx1100"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "2 failed, 3 passed" in output
    assert "FAILED test_fill.py::test_overrun[gfx1100]" in output
    assert "error[memory-out-of-bounds]: write of 4 bytes at offset 240" in output
    assert "scheduler.py" not in output


KERNELS = """
__global__ void same(int *p) { *p = 1; }
__global__ void racy(int *p) { *p = threadIdx.x / 64; }
"""

CHOOSING = """
import numpy as np, pytest

def launch(gpu, name, **options):
    gpu.load("k.hip")[name](1, 128, [np.zeros(1, "i4")], **options)

def test_warned(gpu):
    for _ in range(2):
        launch(gpu, "same", stream=gpu.stream())
        gpu.synchronize()

def test_racy(gpu):
    launch(gpu, "racy")

@pytest.mark.gpu(ignore="race")
def test_marked(gpu):
    launch(gpu, "racy")
"""


class Outcomes:
    """A plugin that notes what happens in a pytest run inside this one."""

    def __init__(self):
        self.failed = []
        self.warned = []

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.failed.append(report.head_line.partition("[")[0])

    def pytest_warning_recorded(self, warning_message):
        if warning_message.category is KernelWarning:
            self.warned.append(str(warning_message.message).partition(":")[0])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "k.hip").write_text(KERNELS)
    (folder / "test_choosing.py").write_text(CHOOSING)
    return folder


WARNED = ["warning[race-same-value]"]


@pytest.mark.parametrize(
    ("options", "settings", "failed", "warned"),
    [
        ("", "", ["test_racy"], WARNED),
        ("--gpu-ignore race", "", [], []),
        ("--gpu-select race-same-value", "", [], WARNED),
        ("--gpu-deny warnings", "", ["test_warned", "test_racy"], []),
        ("", 'gpu_ignore = "errors"', [], WARNED),
        ("", '[tool.wavetank]\nignore = ["warnings"]', ["test_racy"], []),
        ("--gpu-baseline known.json", "", ["test_racy"], []),
        ("", 'gpu_baseline = "known.json"', ["test_racy"], []),
        ("--gpu-ignore rcae", "", ["test_warned", "test_racy", "test_marked"], []),
    ],
)
def test_findings_are_chosen_and_warnings_are_shown(options, settings, failed, warned, project, monkeypatch):
    monkeypatch.chdir(project)
    (project / "pyproject.toml").write_text(f"[tool.pytest.ini_options]\n{settings}\n")
    entry = {"file": "k.hip", "target": "gfx942", "kernel": "_Z4samePi", "rule": "race-same-value"}
    known = {"wavetank_baseline": 1, "findings": [entry | {"severity": "warning"}]}
    (project / "known.json").write_text(json.dumps(known))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    outcomes = Outcomes()
    arguments = ["-p", "wavetank.pytest_plugin", "--import-mode=importlib", *options.split()]
    pytest.main(arguments, plugins=[outcomes])
    assert (outcomes.failed, outcomes.warned) == (failed, warned)


def test_pytest_rewrites_the_assertions_of_a_project_but_not_ours(tmp_path):
    (tmp_path / "conftest.py").write_text("import wavetank.findings")
    (tmp_path / "test_loaders.py").write_text(
        "import wavetank.cache\n"
        "def test_loaders():\n"
        "    loaders = __loader__, wavetank.findings.__loader__, wavetank.cache.__loader__\n"
        "    print(*(type(loader).__name__ for loader in loaders))\n"
    )
    command = [sys.executable, "-m", "pytest", "-s"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "AssertionRewritingHook SourceFileLoader SourceFileLoader" in output
