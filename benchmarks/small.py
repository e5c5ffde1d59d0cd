"""Times short pieces of work against another wavetank, in the CPU time of all their processes.

    python benchmarks/small.py --against CHECKOUT_OR_COMMAND [NAME]...

The programs are built once, by this checkout, so both versions run the same bytes. Needs clang++-22.
"""

import math
import sys
import tempfile
from pathlib import Path

from comparing import (
    ROOT,
    Timing,
    compare,
    in_each_cache_state,
    parser_for,
    row,
    rows_by_cache_state,
    under_exec,
)
from latency import LONG, SAXPY, SAXPY_ARGUMENTS

from wavetank import toolchain
from wavetank.isa.targets import target

sys.path.insert(0, str(ROOT / "tests"))
from support.hip_programs import PROGRAMS, build

HERE = Path(__file__).resolve().parent
TARGET = "gfx942"
RUN = ["-m", "wavetank", "run"]
FEWEST_CALLS = 1000
MOST_GROWTH = 30  # of the number of calls, from one try to the next


def hip_program(name):
    return build(HERE / name, "triton", TARGET, f"-I{PROGRAMS}")


def code_object(source, folder, *flags):
    path = Path(folder, f"{source.stem}.hsaco")
    path.write_bytes(toolchain.build(source, target(TARGET), flags=flags))
    return path


def long_kernel(versions, options):
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "long.hip")
        source.write_text(LONG)
        work = [*RUN, code_object(source, folder), "--block", 64, "i32[64]=1", "i32[64]"]
        other_work = [*RUN, code_object(SAXPY, folder), *SAXPY_ARGUMENTS]
        runs = [in_each_cache_state(wavetank, work, other_work) for wavetank in versions]
    yield from rows_by_cache_state("`run` of a kernel of about 20,000 instructions", *runs)


def printf(versions, options):
    settings = ["--target", TARGET, "--checks", "all"]
    work = under_exec(settings, hip_program("printf.hip"), "greeting")
    other_work = under_exec(settings, hip_program("exec.hip"), "first")
    runs = [in_each_cache_state(wavetank, work, other_work) for wavetank in versions]
    yield from rows_by_cache_state("A program with one `printf`, under `--checks all`", *runs)


def cost_of_one(wavetank, scenario, seconds):
    """Repeats a scenario of exec.hip until that adds `seconds` to the program's time, and divides."""
    work = under_exec(["--target", TARGET], hip_program("exec.hip"), "first", scenario)
    with tempfile.TemporaryDirectory() as cache:

        def least_time(count, runs):
            return min(wavetank.run(work, cache, COUNT=str(count)).cpu for _ in range(runs))

        start_up = least_time(1, runs=3)
        count = FEWEST_CALLS
        while True:
            added = least_time(count, runs=1) - start_up
            if added >= seconds:  # which may be noise, or the compiling of code that turned out hot
                added = min(added, least_time(count, runs=1) - start_up)
            if added >= seconds:
                return added / (count - 1)
            growth = 1.5 * seconds / max(added, 1e-3)  # aims past the goal, so as to get there in one try
            count = math.ceil(count * min(growth, MOST_GROWTH))


def repeated(label, scenario):
    def benchmark(versions, options):
        yield row(label, *(cost_of_one(wavetank, scenario, options.seconds) for wavetank in versions))

    return benchmark


def first_step(versions, options):
    script = HERE / "first_steps.py"
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        work = [script, TARGET, code_object(HERE / "workloads" / "kernels.cl", folder, "-g", "-O0"), "nbody"]
        other_work = [script, TARGET, code_object(SAXPY, folder, "-g", "-O0"), "saxpy"]
        for wavetank in versions:
            timings = in_each_cache_state(wavetank, work, other_work)
            runs.append([Timing(float(timing.output), "") for timing in timings])
    yield from rows_by_cache_state("The debugger's slowest step into new code", *runs)


BENCHMARKS = {
    "long": long_kernel,
    "printf": printf,
    "launch": repeated("A small launch", "launches"),
    "wait": repeated("A small launch and `hipDeviceSynchronize`", "launches_with_waits"),
    "malloc": repeated("`hipMalloc`, a copy and `hipFree`", "allocations"),
    "ask": repeated("`hipGetDevice`", "calls"),
    "step": first_step,
}


def main():
    parser = parser_for(__doc__, BENCHMARKS)
    parser.add_argument("--seconds", type=float, default=0.5, help="the CPU time for which to repeat a call")
    compare(parser.parse_args())


if __name__ == "__main__":
    main()
