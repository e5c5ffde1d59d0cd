"""Times whole test suites and programs against another wavetank, in the CPU time of all their processes.

    python benchmarks/suites.py --against CHECKOUT_OR_COMMAND [rocprim] [triton] [llama --model FILE]

Each is timed on its first run after another program has used the cache, on its second run, and with an
empty cache. Programs are looked for where Debian's librocprim-tests and llama.cpp-tools install them.
"""

import shlex
import tempfile
from pathlib import Path

from comparing import (
    ROOT,
    compare,
    duration,
    in_each_cache_state,
    parser_for,
    rows_by_cache_state,
    timed,
    under_exec,
)

ROCPRIM_TESTS = Path("/usr/libexec/rocm/librocprim-tests")
OTHER_PROGRAM = f"{ROCPRIM_TESTS}/test_warp_reduce --gtest_filter=*/0.*"
TRITON_TESTS = ROOT / "tests" / "triton_driver"
PROMPT = "The capital of France is"
# The project's conftest.py would choose the caches itself.
PYTEST = ["-m", "pytest", "--quiet", "--noconftest", "-p", "no:cacheprovider"]


def time_program(versions, options, *program):
    target = ["--target", options.target]
    work = under_exec(target, *program)
    other_work = under_exec(target, *options.other)
    return [in_each_cache_state(wavetank, work, other_work) for wavetank in versions]


def rocprim(versions, options):
    program = ROCPRIM_TESTS / options.program  # unless its path is absolute
    runs = time_program(versions, options, program, f"--gtest_filter={options.gtest_filter}")
    yield from rows_by_cache_state(f"`{program.name}`", *runs)


def triton(versions, options):
    work = [*PYTEST, TRITON_TESTS / "test_kernels.py", "-k", f"({options.tests}) and not missing_barrier"]
    other_work = [*PYTEST, TRITON_TESTS / "test_driver.py", "-k", "test_strided_views"]
    runs = []
    with tempfile.TemporaryDirectory() as triton_cache:
        settings = {"TRITON_CACHE_DIR": triton_cache, "TRITON_DEFAULT_FP_FUSION": "1"}
        for wavetank in versions:
            with tempfile.TemporaryDirectory() as unused:
                wavetank.run(work, unused, **settings)  # so that Triton's compiler is never timed
            runs.append(in_each_cache_state(wavetank, work, other_work, **settings))
    yield from rows_by_cache_state("Triton kernels under pytest", *runs)


def llama(versions, options):
    command = [options.llama, "--model", options.model, "--prompt", PROMPT, "--predict", options.tokens]
    command += ["--temp", 0, "--ignore-eos", "--ctx-size", 256, "--threads", 1, "--no-warmup", "-no-cnv"]
    on_cpu = min(timed([*command, "--device", "none"]) for _ in range(3))
    theirs, ours = time_program(versions, options, *command, "--device", "ROCm0", "--gpu-layers", 999)
    label = f"llama.cpp, {options.tokens} tokens"
    yield from rows_by_cache_state(label, theirs, ours)
    agree = all(run.output == on_cpu.output for run in [*theirs, *ours])
    text = "the same text" if agree else "DIFFERENT TEXT"
    their_ratio, our_ratio = (f"{second.cpu / on_cpu.cpu:.1f}x" for _, second, _ in (theirs, ours))
    peer = f"its CPU back end ({duration(on_cpu.cpu)}, {text})"
    yield f"| {label}, second run / {peer} | {their_ratio} | {our_ratio} | |"


def main():
    parser = parser_for(__doc__, {"rocprim": rocprim, "triton": triton, "llama": llama})
    add = parser.add_argument
    add("--target", default="gfx90a", help="for rocprim and llama")
    add(
        "--other", type=shlex.split, default=OTHER_PROGRAM, help="the command that uses the cache before them"
    )
    add("--program", default="test_warp_scan", help="a rocPRIM test's name, or any GoogleTest program's path")
    add("--gtest-filter", default="*", help="which of its tests to run")
    add("--tests", default="gfx950", help="which Triton tests to run, as for pytest's -k")
    add("--llama", default="llama-completion", help="that program's path")
    add("--model", type=Path, help="a small GGUF model")
    add("--tokens", type=int, default=4, help="how many to generate")
    options = parser.parse_args()
    if llama in options.chosen and not options.model:
        parser.error("llama needs --model")
    compare(options)


if __name__ == "__main__":
    main()
