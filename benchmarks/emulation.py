"""Times the workloads on one thread beside PoCL and Oclgrind, which run the same OpenCL source.

Every figure is the least CPU time of a few warm runs whose result is right. Oclgrind gets a smaller grid,
and is compared with wavetank on that grid. Needs the `bench` extra, pocl-opencl-icd and oclgrind.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np

WORKLOADS = Path(__file__).with_name("workloads")
sys.path.insert(0, str(WORKLOADS))
os.environ["POCL_MAX_PTHREAD_COUNT"] = os.environ["OCLGRIND_NUM_THREADS"] = "1"

import cases  # noqa: E402
import more_cases  # noqa: E402

SUITES = {"kernels": cases.FULL_SIZE, "more": more_cases.FULL_SIZE}
SMALL = {"nbody": 1, "collatz": 4}  # workgroups for Oclgrind, where 16 would take too long


def best(launch, case, repeats, clock=time.process_time):
    """`launch` takes a case, and gives a function that runs it."""
    run, times = launch(case), []
    inputs = case.args[case.output].copy()
    for _ in range(repeats + 1):
        case.args[case.output][...] = inputs
        start = clock()
        run()
        times.append(clock() - start)
    return min(times[1:]) if case.holds() else None


def on_opencl(suite, options, *, written=False):
    import pyopencl as cl

    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)
    program = cl.Program(context, (WORKLOADS / f"{suite}.cl").read_text()).build(f"-I {WORKLOADS} {options}")

    def launch(name, case):
        kernel, shared = cl.Kernel(program, name), cl.mem_flags.USE_HOST_PTR
        args = [cl.Buffer(context, shared, hostbuf=a) if isinstance(a, np.ndarray) else a for a in case.args]
        for buffer, array in zip(args, case.args, strict=True):
            if written and isinstance(array, np.ndarray):  # or Oclgrind takes it for uninitialised
                cl.enqueue_copy(queue, buffer, array.copy())
        return lambda: kernel(queue, (case.groups * cases.GROUP,), (cases.GROUP,), *args).wait()

    return launch


def on_wavetank(suite, target, flags=(), **options):
    import wavetank
    from wavetank import toolchain

    gpu = wavetank.Device(target, **{"threads": 1} | options)
    module = gpu.load(toolchain.build(WORKLOADS / f"{suite}.cl", gpu.target, flags=flags))
    return lambda name, case: lambda: module[name](case.groups, cases.GROUP, case.args)


def times(launch, suite, *, small=False, shrink=1, repeats=3, clock=time.process_time):
    found = {}
    for make, groups in SUITES[suite].items():
        name = make.__name__
        case = make(SMALL.get(name, 16) if small else max(groups // shrink, 1))
        found[name] = best(lambda case, name=name: launch(name, case), case, repeats, clock)
    return found


def under_oclgrind(suite, *flags):
    command = ["oclgrind", *flags, sys.executable, __file__, "--suite", suite, "--inside-oclgrind"]
    return json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=True).stdout
    )


def ratios(ours, theirs):
    """Without the kernels that either side got wrong, as Oclgrind does where it lacks an instruction."""
    return {name: ours[name] / theirs[name] for name in ours if ours[name] and theirs[name]}


def measure(suite, options):
    flags, shrink = (["-O0"], 16) if options.unoptimised else ([], 1)
    pocl = times(on_opencl(suite, "-cl-opt-disable" if options.unoptimised else ""), suite, shrink=shrink)
    yield "PoCL, ms", {name: 1e3 * seconds for name, seconds in pocl.items()}
    for target in options.targets:
        default = times(on_wavetank(suite, target, flags), suite, shrink=shrink)
        yield f"{target} / PoCL", ratios(default, pocl)
        if options.all_checks:
            checked = times(on_wavetank(suite, target, flags, checks="all"), suite, shrink=shrink)
            yield f"{target}, all checks / default", ratios(checked, default)
        if options.threads:
            one, two = (
                times(on_wavetank(suite, target, threads=n), suite, clock=time.perf_counter) for n in (1, 2)
            )
            yield f"{target}, one thread / two (wall time)", ratios(one, two)
    if options.oclgrind:
        target = options.targets[0]
        for checks, extra in (("default", []), ("all", ["--data-races", "--uninitialized"])):
            ours = times(on_wavetank(suite, target, checks=checks), suite, small=True)
            yield (
                f"{' '.join(['Oclgrind', *extra])} / {target}, {checks} checks",
                ratios(under_oclgrind(suite, *extra), ours),
            )


def draw(rows, path):
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(9, 3.4), layout="constrained")
    width = 0.8 / len(rows)
    for number, (label, row) in enumerate(rows.items()):
        axes.bar(np.arange(len(row)) + number * width, list(row.values()), width, label=label.split()[0])
    axes.set_xticks(np.arange(len(row)) + 0.4 - width / 2, list(row))
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_ylabel("CPU time / PoCL's (lower is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SUITES, default="kernels")
    parser.add_argument("--targets", type=lambda text: text.split(","), default=["gfx942", "gfx1100"])
    parser.add_argument("--unoptimised", action="store_true", help="build both sides without optimisation")
    parser.add_argument("--all-checks", action="store_true", help="also time checks='all'")
    parser.add_argument("--threads", action="store_true", help="also time two threads")
    parser.add_argument("--oclgrind", action="store_true", help="also time Oclgrind")
    parser.add_argument("--chart", metavar="FILE", help="draw the ratios to PoCL")
    parser.add_argument("--inside-oclgrind", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside_oclgrind:
        launch = on_opencl(options.suite, "", written=True)
        print(json.dumps(times(launch, options.suite, small=True, repeats=1)))
        return
    names = [make.__name__ for make in SUITES[options.suite]]
    print("| |", " | ".join([*names, "Geometric mean"]), "|\n|---|" + "--:|" * (len(names) + 1))
    rows = {}
    for label, row in measure(options.suite, options):
        rows[label] = row
        cells = [*map(row.get, names), geometric_mean(row.values())]
        figures = ("fails" if x is None else f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in cells)
        print(f"| {label} |", " | ".join(figures), "|", flush=True)
    if options.chart:
        draw({label: row for label, row in rows.items() if label.endswith("/ PoCL")}, options.chart)


if __name__ == "__main__":
    main()
