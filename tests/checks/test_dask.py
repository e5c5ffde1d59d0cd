"""`check` on a Dask cluster of local processes, bound to loopback, whose workers cannot see our files."""

import os
import socket
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.build import assembly_text, compile_text
from support.containers import bundle, compressed
from support.examples import build
from support.tools import need_module

import wavetank
from wavetank.checks.batch import dask as on_dask
from wavetank.checks.batch import inputs
from wavetank.cli import main
from wavetank.findings import Example

KERNEL = """kernel void k%d(global int *x) {
  int v; __asm volatile("global_load_dword %%0, %%1, off" : "=v"(v) : "v"(x)); *x = v; }
"""


def local_cluster(workers, **options):
    return need_module("distributed").LocalCluster(
        n_workers=workers,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **options,
    )


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Its workers start in an empty folder, where the tests' relative paths lead nowhere."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("workers"))
        with local_cluster(2) as running, running.get_client() as connected:
            yield connected


@pytest.fixture(autouse=True)
def libraries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(inputs, "PART", 3000)
    many = compile_text("".join(KERNEL % number for number in range(12)), ".cl", "gfx942")
    faulty = build(Example("v_mov_b32 v40, 0", "gfx1100", directives={"next_free_vgpr": 8}))
    Path("lib").mkdir()
    Path("lib/many.hsaco").write_bytes(many)
    Path("lib/both.hipfb").write_bytes(compressed(bundle({"gfx942": many, "gfx1100": faulty})))
    Path("lib/cut.hsaco").write_bytes(faulty[:40])
    Path("lib/short.hsaco").write_bytes(faulty[:900])
    Path("lib/late.s").write_text(assembly_text("s_load_dword s4, s[0:1], 0\ns_mov_b32 s5, s4", "gfx942"))


def check(*arguments):
    result = CliRunner().invoke(main, ["check", "lib", *arguments], catch_exceptions=False)
    return result.exit_code, result.output


@pytest.mark.parametrize("options", [("--all",), ("--format", "json"), ("-k", "k3"), ("--device", "mi300x")])
def test_the_output_is_that_of_a_local_check(client, options):
    assert not any(client.run(os.path.exists, "lib").values())
    status, output = check(*options, "--dask", client.scheduler.address)
    assert (status, output) == check(*options)
    assert status and "wait-missing" in output


def test_a_client_is_left_open(client, monkeypatch):
    monkeypatch.setattr(on_dask, "MAX_BYTES_AHEAD", 7000)
    for source in ("lib", Path("lib/many.hsaco").read_bytes()):
        found, local = wavetank.check(source, dask=client), wavetank.check(source)
        assert (found, found.kernels, found.unanalysed) == (local, local.kernels, local.unanalysed)
    assert client.submit(abs, -1).result() == 1


def test_a_worker_is_killed_midway(client, tmp_path):
    def arm(mark):
        """The first worker to start its third piece dies, with the objects and results that it holds."""
        from wavetank.checks.batch import jobs

        examine, calls = jobs.examine, []

        def fatal(*arguments):
            calls.append(None)
            if len(calls) == 3 and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), 9)
            return examine(*arguments)

        jobs.examine = fatal

    client.run(arm, tmp_path / "killed")
    assert wavetank.check("lib", dask=client) == wavetank.check("lib")
    assert (tmp_path / "killed").exists()


def test_workers_of_another_version_are_refused(client, monkeypatch):
    monkeypatch.setattr(on_dask, "_version", lambda: "0.0.1")
    with pytest.raises(wavetank.Error, match=r"a Dask worker has wavetank .* from 0\.0\.1's"):
        wavetank.check("lib", dask=client)


def test_a_cluster_without_workers(monkeypatch):
    monkeypatch.setattr(on_dask, "PATIENCE", 0.2)
    with local_cluster(0) as empty:
        status, output = check("--dask", empty.scheduler_address)
    assert status == 2 and "has had no workers" in output


def test_a_scheduler_that_is_lost_midway(monkeypatch):
    with local_cluster(0) as empty:
        finishes = on_dask._finishes
        monkeypatch.setattr(on_dask, "_finishes", lambda future: empty.close() or finishes(future))
        monkeypatch.setattr(on_dask, "CONNECT_SECONDS", 1)
        status, output = check("--dask", empty.scheduler_address)
    assert status == 2 and "could not check lib" in output


def test_no_scheduler_at_the_address(monkeypatch):
    need_module("distributed")
    monkeypatch.setattr(on_dask, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        status, output = check("--dask", f"tcp://127.0.0.1:{ours.getsockname()[1]}")
    assert status == 2 and "cannot reach a Dask scheduler" in output


@pytest.mark.parametrize(
    "options", [{"dask": ""}, {"dask": 3}, {"dask": "x://"}, {"dask": "x://", "jobs": 2}]
)
def test_bad_arguments(options):
    need_module("distributed")
    with pytest.raises(wavetank.InputError):
        wavetank.check("lib", **options)


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, output = check("--dask", "x://")
    assert status == 2 and "pip install '.[dask]'" in output
