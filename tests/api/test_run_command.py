"""`wavetank run`"""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support.build import assemble_kernel, compile_text
from support.disk import file_size_limit
from support.tools import ROOT

from wavetank.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.hsaco").write_bytes(
        compile_text((ROOT / "examples/saxpy.cu").read_text(), ".cu", "gfx1151")
    )
    return lambda text: CliRunner().invoke(main, ["run", "k.hsaco", *text.split()], catch_exceptions=False)


def test_arrays_from_files_and_forms_are_saved(run):
    x = np.random.default_rng(0).random((8, 16))
    np.save("x.npy", np.asfortranarray(x.astype(">f4")))
    result = run("-k saxpy --grid 2,1,1 --block 64 --save out -2.5 @x.npy f32[128]=iota i32:100")
    assert result.exit_code == 0
    expected = np.arange(128) + np.where(np.arange(128) < 100, -2.5 * x.ravel(), 0)
    np.testing.assert_allclose(np.load("out/arg2.npy"), expected, atol=1e-5)


COPY = "__global__ void copy(void *from, void *to, int n) { __builtin_memcpy(to, from, n); }"


@pytest.mark.parametrize("type", ["bf16", "fp8", "bf8", "f16", "f64", "u8", "i64"])
def test_what_is_saved_reads_back(run, type):
    Path("k.hsaco").write_bytes(compile_text(COPY, ".hip", "gfx1151"))
    first = run(f"--block 1 --format json --save one {type}[2,3]=iota {type}[0] 0")
    second = run("--block 1 --format json --save two @one/arg0.npy @one/arg1.npy 0")
    arrays = json.loads(second.stdout)["arrays"]
    assert (arrays[0]["shape"], arrays[0]["first"], arrays[0]["last"]) == ([2, 3], [0, 1, 2, 3], [4, 5])
    assert arrays == json.loads(first.stdout)["arrays"]
    assert np.load("one/arg0.npy").tobytes() == np.load("two/arg0.npy").tobytes()


def test_saving_loses_nothing(run):
    assert run("--block 4 --save out 1 f32[4]=1 f32[9999]=2 4").exit_code == 0
    Path("link").symlink_to("out")
    Path("notes").mkdir()
    Path("notes/arg2.npy").write_text("not an array")
    before = {path: path.read_bytes() for path in Path().glob("[on]*/*")}
    for arguments, said in [
        ("--save link 1 f32[4] @out/arg2.npy 4", "would replace the input"),
        ("--save out 1 @out/arg2.npy f32[4] 4", "would replace the input"),
        ("--save notes 1 f32[4] f32[4] 4", "is not a .npy file"),
        ("--save out 1 f32[4]=1 f32[9999] 4", "File too large"),
        ("--save out --block 2000 1 f32[4] f32[4] 4", "launch-"),
        ("--save out 1 null f32[4] 4", "error[memory-"),
    ]:
        with file_size_limit(20_000):
            result = run(f"--block 4 {arguments}")
        assert (result.exit_code > 0, said in result.stderr) == (True, True), result.stderr
        assert {path: path.read_bytes() for path in Path().glob("[on]*/*")} == before


def test_a_launch_that_ends_with_errors_is_saved(run):
    body = "s_load_dwordx2 s[2:3], s[0:1], 0\nv_mov_b32 v1, 7\nglobal_store_dword v0, v1, s[2:3]"  # no wait
    Path("k.hsaco").write_bytes(assemble_kernel(body, "gfx942"))
    result = run("--block 1 --save out i32[1]")
    assert (result.exit_code, "wait-missing" in result.stderr) == (1, True)
    assert np.load("out/arg0.npy").tolist() == [7]


def test_json(run):
    report = json.loads(run("--block 4 --format json 2 f32[4]=rand f32[2,2]=1.5 0").stdout)
    assert report["arrays"][1] | {"shape": [2, 2], "min": 1.5, "max": 1.5} == report["arrays"][1]
    assert 0 < report["arrays"][0]["min"] < report["arrays"][0]["max"] < 1
    result = run("--block 4 --format json 2 f32[3] f32[4] 4")
    assert (result.exit_code, json.loads(result.stdout)["findings"][0]["rule"]) == (1, "memory-out-of-bounds")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("1 f32[4] f32[4]", "takes 4 arguments"),
        ("1 f33[4] f32[4] 4", "the types are"),
        ("1 f32[-4] f32[4] 4", "cannot use the argument"),
        ("1 f32[99999999999999999] f32[4] 4", "cannot use the argument"),
        ("1 f32[4] f32[4] u8:300", "cannot use the argument"),
        ("1 @missing.npy f32[4] 4", "missing.npy"),
        ("1 @k.hsaco f32[4] 4", "as a .npy file"),
        ("-k saxpi 1 f32[4] f32[4] 4", "saxpy"),
        ("--target gfx942 1 f32[4] f32[4] 4", "gfx1151"),
        ("--grid 1,2,3,4 1 f32[4] f32[4] 4", "one to three"),
        ("--blok 1 f32[4] f32[4] 4", "--blok"),
        ("--save k.hsaco/out 1 f32[4] f32[4] 4", "cannot save"),
    ],
)
def test_mistakes(run, arguments, message):
    result = run(f"--block 4 {arguments}")
    assert (result.exit_code, message in result.stderr) == (2, True), result.output
