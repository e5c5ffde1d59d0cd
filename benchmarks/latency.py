"""Times what a user waits for around a kernel: a warm launch, the `run` command, and first launches."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import wavetank
from wavetank import toolchain

SAXPY = Path(__file__).parents[1] / "examples" / "saxpy.cu"
SAXPY_ARGUMENTS = ["--grid", 4, "--block", 256, 2.5, "f32[1024]=iota", "f32[1024]", 1024]
TARGET = "gfx1151"
# Straight-line code of about 20,000 instructions, with loads, stores and branches among the arithmetic.
LONG = """
#define STEP(n) x = x * y + n; y = y * 3 ^ (unsigned)x >> 3; z += x > y ? x - z : y; z ^= z << 5; y += z;
#define PART(n) STEP(n) STEP(n + 1) STEP(n + 2) STEP(n + 3) \\
  x += data[(threadIdx.x + n) & 63]; if (z & 1) out[threadIdx.x] = x;
#define TEN(n) PART(n) PART(n + 4) PART(n + 8) PART(n + 12) PART(n + 16) \\
  PART(n + 20) PART(n + 24) PART(n + 28) PART(n + 32) PART(n + 36)
#define HUNDRED(n) TEN(n) TEN(n + 40) TEN(n + 80) TEN(n + 120) TEN(n + 160) \\
  TEN(n + 200) TEN(n + 240) TEN(n + 280) TEN(n + 320) TEN(n + 360)
__global__ void k(const int *data, int *out) {
  int x = threadIdx.x, y = 1, z = 2;
  HUNDRED(0) HUNDRED(400) HUNDRED(800) TEN(1200)
  out[threadIdx.x] = x + y + z;
}"""


def command(cache, *args):
    start = time.perf_counter()
    environment = os.environ | {"WAVETANK_CACHE": str(cache)}
    subprocess.run(
        [sys.executable, "-m", "wavetank", *map(str, args)], env=environment, check=True, capture_output=True
    )
    return time.perf_counter() - start


def warm_launch(gpu):
    saxpy, x, y = gpu.load(SAXPY)["saxpy"], np.ones(32, "f4"), np.ones(32, "f4")

    def batch():
        start = time.perf_counter()
        for _ in range(1000):
            saxpy(1, 32, [2.5, x, y, 32])
        return (time.perf_counter() - start) / 1000

    return min(batch() for _ in range(5))


def main():
    gpu = wavetank.Device(TARGET)
    print(f"| A warm launch of one wave | {1e6 * warm_launch(gpu):.0f} µs |")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "long.hip").write_text(LONG)
        for source in (SAXPY, folder / "long.hip"):
            (folder / f"{source.stem}.hsaco").write_bytes(toolchain.build(source, gpu.target))
        count = (
            gpu.load(folder / "long.hsaco")["k"](1, 64, [np.ones(64, "i4"), np.ones(64, "i4")]).instructions
            // 2
        )
        runs = {
            "saxpy": [folder / "saxpy.hsaco", *SAXPY_ARGUMENTS],
            "saxpy from its source": [SAXPY, "--target", TARGET, *SAXPY_ARGUMENTS],
            f"a kernel of {count:,} instructions": [
                folder / "long.hsaco",
                "--block",
                64,
                "i32[64]=1",
                "i32[64]",
            ],
        }
        for number, (label, args) in enumerate(runs.items()):
            cold, *warm = (command(folder / f"cache{number}", "run", *args) for _ in range(4))
            print(f"| `run` of {label}: empty cache, then cached | {cold:.2f} s, {min(warm):.2f} s |")
        info = min(command(folder, "info", folder / "saxpy.hsaco") for _ in range(3))
        print(f"| `info` on saxpy | {info:.2f} s |")


if __name__ == "__main__":
    main()
