"""Errors that hardware survives do not stop a launch, and every way of running can choose its findings."""

import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from support.build import source_file

import wavetank
from wavetank.cli import main

SOURCE = """
#define LATE(v, x) int v; asm volatile("global_load_dword %0, %1, off" : "=&v"(v) : "v"(x))
extern "C" __global__ void twice(int *x) {
  LATE(a, x);
  x[1] = a + 1;
  LATE(b, x);
  x[2] = b * 3;
}
extern "C" __global__ void far(int *x) { LATE(a, x); x[1] = a + 1; x[1 << 24] = 1; x[2] = 1; }
extern "C" __global__ void endless(int *x) {
  LATE(a, x);
  for (long i = a; i != -1; i++) asm volatile("");
}
extern "C" __global__ void fill(int *x) { x[threadIdx.x] = 7; }
"""
FILE = source_file(SOURCE, ".hip")


def launch(name, x=None, **options):
    x = np.array([5, 0, 0], "i4") if x is None else x
    return wavetank.Device("gfx942", **options).load(FILE)[name](1, 1, [x])


def rules(name, x=None, **options):
    with pytest.raises(wavetank.KernelError) as caught:
        launch(name, x, **options)
    return [finding.rule for finding in caught.value.findings]


def test_a_launch_runs_to_its_end_and_then_fails_with_every_error():
    x = np.array([5, 0, 0], "i4")
    assert rules("twice", x) == ["wait-missing"] * 2
    assert x.tolist() == [5, 6, 15]


def test_an_option_stops_at_the_first_error():
    x = np.array([5, 0, 0], "i4")
    assert rules("twice", x, stop_at_first_error=True) == ["wait-missing"]
    assert x.tolist() == [5, 0, 0]
    assert launch("twice", stop_at_first_error=True, ignore="wait").findings == []


def test_a_fault_stops_the_launch_and_hides_nothing():
    assert rules("far") == ["wait-missing", "memory-out-of-bounds"]


def test_selectors():
    assert rules("far", ignore="wait") == ["memory-out-of-bounds"]
    assert rules("far", select="wait-missing") == ["wait-missing"]
    assert launch("far", ignore=["wait", "memory-out-of-bounds"]).findings == []
    with pytest.raises(wavetank.InputError, match="did you mean wait-missing"):
        wavetank.Device("gfx942", ignore="wait-mising")


def test_deny_makes_an_error_of_a_warning():
    def clamped(**options):
        kernel = wavetank.Device("gfx942", **options).load(FILE)["fill"]
        return kernel(1, 2048, [np.zeros(2048, "i4")], clamp=True)

    assert [finding.rule for finding in clamped().findings] == ["launch-block-clamped"]
    assert clamped(ignore="warnings").findings == []
    with pytest.raises(wavetank.KernelError, match=r"error\[launch-block-clamped"):
        clamped(deny="warnings")


def test_errors_are_told_even_if_the_kernel_never_ends(monkeypatch):
    monkeypatch.setattr("wavetank.machine.dispatcher._RUNAWAY", 20)
    assert rules("endless") == ["wait-missing", "deadlock-no-progress"]


def test_a_stream_goes_on_after_an_error_that_is_no_fault():
    gpu = wavetank.Device("gfx942")
    module, stream = gpu.load(FILE), gpu.stream()
    later = np.zeros(1, "i4")
    module["twice"](1, 1, [np.zeros(3, "i4")], stream=stream)
    module["fill"](1, 1, [later], stream=stream)
    module["twice"](1, 1, [np.zeros(3, "i4")], stream=stream)
    with pytest.raises(wavetank.KernelError, match="wait-missing"):
        stream.synchronize()
    assert later[0] == 7
    gpu.synchronize()


@pytest.mark.parametrize("waiting", ["while not stream.done: time.sleep(0.01)", ""])
def test_an_error_on_a_stream_that_nobody_waits_for_is_shown(waiting):
    script = f"""
import time, numpy as np, wavetank
def main():
    gpu = wavetank.Device("gfx942")
    stream = gpu.stream()
    gpu.load({str(FILE)!r})["twice"](1, 1, [np.zeros(3, "i4")], stream=stream)
    {waiting}
main()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100)
    assert result.stderr.count("error[wait-missing]") == 2
    assert "Traceback" not in result.stderr


def test_a_worker_process_shows_the_errors_of_its_own_streams_only():
    script = f"""
import multiprocessing, time, numpy as np, wavetank
gpu = wavetank.Device("gfx942")
def launch(name):
    stream = gpu.stream()
    gpu.load({str(FILE)!r})[name](1, 4, [np.zeros(3, "i4")], stream=stream)
    while not stream.done: time.sleep(0.01)
launch("twice")
worker = multiprocessing.get_context("fork").Process(target=launch, args=["fill"])
worker.start()
worker.join()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100)
    assert result.stderr.count("error[wait-missing]") == 2
    assert result.stderr.count("error[memory-out-of-bounds]") == 1


def command(verb, kernel, *options):
    arguments = [verb, str(FILE), "--target", "gfx942", "-k", kernel, *options]
    if verb != "check":
        arguments += ["--block", "1", "i32[3]"]
    if verb == "debug":
        arguments += ["-O2", "--batch", "-ex", "run"]
    return CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code


@pytest.mark.parametrize("verb", ["run", "debug"])
def test_commands_take_checks_options_and_table(verb, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command(verb, "twice") == 1
    assert command(verb, "twice", "--ignore", "wait") == 0
    assert command(verb, "far", "--ignore", "wait") == 1
    assert command(verb, "far", "--ignore", "wait,memory-out-of-bounds") == 0
    assert command("check", "twice", "--write-baseline", "known.json") == 0
    assert command(verb, "twice", "--baseline", "known.json") == 0
    assert command(verb, "far", "--baseline", "known.json") == 1
    (tmp_path / "pyproject.toml").write_text('[tool.wavetank]\nignore = ["wait"]\n')
    assert command(verb, "twice") == 0


def test_a_run_writes_a_baseline_of_what_only_runs_find(tmp_path):
    known = tmp_path / "known.json"
    assert command("run", "far", "--write-baseline", str(known)) == 0
    listed = {entry["rule"] for entry in json.loads(known.read_text())["findings"]}
    assert listed == {"wait-missing", "memory-out-of-bounds"}
    assert launch("far", baseline=known).findings == []
    assert rules("twice", baseline=known) == ["wait-missing"] * 2
