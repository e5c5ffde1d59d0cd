"""Times `wavetank disasm` beside llvm-objdump-22 on the largest code object in a file."""

import argparse
import sys
import tempfile
from pathlib import Path

from measuring import Cost, cost

from wavetank import objects
from wavetank.isa.targets import target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a code object or a library, such as librocsparse.so.0")
    parser.add_argument("--target", type=target)
    options = parser.parse_args()
    entries = objects.select(options.file, options.target) if options.target else objects.find(options.file)
    code = max((entry.open() for entry in entries), key=lambda code: sum(map(len, code.code_ranges)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "largest.co")
        path.write_bytes(code.data)
        commands = [[sys.executable, "-m", "wavetank", "disasm"], ["llvm-objdump-22", "-d"]]
        if code.debug:  # only with these does it print as much as we do
            commands.append(["llvm-objdump-22", "-d", "-C", "-l"])
        rounds = [[cost(*command, path, quiet=True) for command in commands] for _ in range(3)]
    ours, *theirs = (Cost(*map(min, *costs)) for costs in zip(*rounds, strict=True))
    size = sum(map(len, code.code_ranges)) / 1e6
    print(f"{code.target}, {size:.1f} MB of code{' with source lines' if code.debug else ''}")
    print(f"wavetank disasm: {ours.wall:.2f} s, CPU {ours.cpu:.2f} s")
    for command, peer in zip(commands[1:], theirs, strict=True):
        print(f"against {' '.join(command)}: {ours.wall / peer.wall:.2f}x, CPU {ours.cpu / peer.cpu:.2f}x")


if __name__ == "__main__":
    main()
