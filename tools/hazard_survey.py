"""Counts the kernels that have hazards, by rule and severity, shows samples, and times the search."""

import argparse
import random
import time
from collections import Counter

from wavetank import analysis, objects
from wavetank.checks.hazards import violations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--target", action="append", help="only these processors")
    parser.add_argument("--share", type=float, default=1, help="of the code objects, chosen at random")
    parser.add_argument("--kernels", type=int, help="at most this many of each code object")
    parser.add_argument("--show", type=int, default=1, help="samples of each kind of error")
    parser.add_argument("--warnings", action="store_true", help="show samples of warnings too")
    parser.add_argument("--seed", default="0")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    counts, sizes, seconds = Counter(), Counter(), Counter()
    surveyed, reported = Counter(), Counter()
    for file in options.files:
        for entry in objects.find(file):
            chip = entry.target
            if not chip or chip.name not in (options.target or [chip.name]) or rng.random() > options.share:
                continue
            code = entry.open()
            kernels = list(code.kernels.values())
            for kernel in rng.sample(kernels, min(len(kernels), options.kernels or len(kernels))):
                graph = analysis.graph(code, kernel)
                graph.possible_callees  # noqa: B018 (built outside the timing)
                start = time.process_time()
                found = violations(graph)
                seconds[chip.name] += time.process_time() - start
                sizes[chip.name] += sum(len(block.instructions) for block in graph.blocks)
                surveyed[chip.name] += 1
                reported[chip.name] += bool(found)
                kinds = {
                    (each.severity, chip.name, each.row.name, each.doubt.reason if each.doubt else ""): each
                    for each in found
                }
                for key, each in kinds.items():
                    counts[key] += 1
                    if counts[key] <= options.show and (each.severity == "error" or options.warnings):
                        print(*key, f"{each.elapsed} of {each.needed}", file, entry.name, kernel.name[:60])
                        for address, _ in filter(None, (each.primer, *each.path[:-1][:24], each.path[-1])):
                            print(f"  {address:#x} {graph.program.text(address)}")
    for key, count in sorted(counts.items()):
        print(f"{count:9,}", *key)
    for name, size in sizes.items():
        print(f"{name}: findings in {reported[name]:,} of {surveyed[name]:,} kernels")
        print(f"{name}: {size:,} instructions, {seconds[name] / size * 1e6:.2f} µs of CPU each")
    return any(severity == "error" for severity, *_ in counts)


if __name__ == "__main__":
    raise SystemExit(main())
