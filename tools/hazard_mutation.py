"""Deletes or weakens each nop and ALU wait in compiled code, and counts how many the hazard rules catch."""

import argparse
import random
import sys
from collections import Counter, defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.hazards import BUILDS, KERNELS, OUTCOMES, compiled, mutants  # noqa: E402

from wavetank import analysis, objects  # noqa: E402
from wavetank.checks.hazards import violations  # noqa: E402


def code_objects(options):
    for file in options.files:
        for entry in objects.find(file):
            if entry.target:
                yield entry.target.name, entry.open()
    for build in [] if options.files else options.build or BUILDS:
        for source in (KERNELS, ROOT / "benchmarks/workloads/kernels.cl"):
            yield build, compiled(build, source)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="binaries to mutate instead of the project's own kernels")
    parser.add_argument("--build", action="append", choices=BUILDS)
    parser.add_argument(
        "--most", type=int, default=1000, help="kernels of an object, and mutants of a kernel"
    )
    parser.add_argument("--show", type=int, default=0, help="survivors to list for each build")
    options = parser.parse_args()
    rng = random.Random(0)

    def choose(items):
        return rng.sample(items, min(len(items), options.most))

    counts = defaultdict(Counter)
    for name, code in code_objects(options):
        kernels = choose(list(code.kernels.values()))
        for kernel in kernels:
            for found in violations(analysis.graph(code, kernel)):
                counts[name][f"{found.severity}s before mutation"] += 1
        for outcome, graph, address in mutants(code, kernels, choose):
            counts[name][outcome] += 1
            if outcome == "survived" and counts[name][outcome] <= options.show:
                print(f"{name} {graph.kernel.name[:60]}")
                for at, _ in graph:
                    if -24 <= at - address <= 16:
                        print(f"  {'>' if at == address else ' '} {graph.program.text(at)}")
    print("| Build | Mutants | " + " | ".join(map(str.title, OUTCOMES)) + " |\n|---" + "|--:" * 5 + "|")
    for name, count in [*counts.items(), ("All", sum(counts.values(), Counter()))]:
        numbers = [count[outcome] for outcome in OUTCOMES]
        print(f"| {name} | {sum(numbers)} | {' | '.join(map(str, numbers))} |")
    for name, count in counts.items():
        for key in count.keys() - OUTCOMES:
            print(f"{name}: {count[key]} {key}")


if __name__ == "__main__":
    main()
