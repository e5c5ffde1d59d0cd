"""What `wavetank exec` costs, beside the Python API on the same kernel.

python benchmarks/exec.py [--rocsparse PATH_TO_librocsparse.so.0]

Each figure is the least of several runs, as wall time and as the CPU time of both processes.
"""

import argparse
import os
import sys
import time
from pathlib import Path

from measuring import cost

import wavetank

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.hip_programs import EXEC, PROGRAMS, build

COUNT = 10_000
COPIED = 16 << 26


def timed(*command: object, repeats: int = 3) -> tuple[float, float]:
    walls, cpus, _ = zip(*(cost(*command, quiet=True) for _ in range(repeats)), strict=True)
    return min(walls), min(cpus)


def through_python(program: Path) -> float:
    gpu = wavetank.Device("gfx942")
    kernel, x = gpu.load(program)["add"], gpu.alloc(4)
    kernel(1, 64, [x])
    start = time.process_time()
    for _ in range(COUNT):
        kernel(1, 64, [x])
    return (time.process_time() - start) / COUNT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rocsparse")
    rocsparse = parser.parse_args().rocsparse
    os.environ["COUNT"] = str(COUNT)  # for exec.hip
    program = build(Path(__file__).with_suffix(".hip"), "triton", "gfx942", f"-I{PROGRAMS}")
    timed(*EXEC, program, "first", repeats=1)
    base, python = timed(*EXEC, program, "first"), through_python(program)
    print("start-up, no kernel      {:.2f} s wall, {:.2f} s CPU".format(*timed(*EXEC, program)))
    print("start-up and one launch  {:.2f} s wall, {:.2f} s CPU".format(*base))
    print(f"launch from Python       {python * 1e6:.0f} µs CPU")
    for scenario in ("launches", "launches_with_waits", "calls", "copies"):
        wall, cpu = (a - b for a, b in zip(timed(*EXEC, program, "first", scenario), base, strict=True))
        if scenario == "copies":
            print(f"{scenario:24} {COPIED / wall / 1e9:.1f} GB/s wall, {COPIED / cpu / 1e9:.1f} GB/s CPU")
        else:
            times = f"{wall / COUNT * 1e6:.0f} µs wall, {cpu / COUNT * 1e6:.0f} µs CPU"
            print(f"{scenario:24} {times}, {cpu / COUNT / python:.1f}x a launch from Python")
    if rocsparse:
        script = sys.executable, PROGRAMS / "rocm_libraries.py", "rocsparse", rocsparse
        print(
            "rocSPARSE, first result  {:.2f} s wall, {:.2f} s CPU".format(
                *timed(*EXEC, "--target=gfx90a", *script)
            )
        )


if __name__ == "__main__":
    main()
