"""Runs the same work under this checkout's wavetank and another, and prints their CPU times side by side."""

import os
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import NamedTuple

from measuring import cost

ROOT = Path(__file__).resolve().parents[1]
CACHE_STATES = ("first run", "second run", "empty cache")
_COMPILE_PACKAGE = "import compileall, wavetank; compileall.compile_dir(wavetank.__path__[0], quiet=2)"


class Timing(NamedTuple):
    cpu: float  # seconds
    output: str


class Wavetank(NamedTuple):
    """One version of wavetank, as a Python that imports it."""

    python: Path
    source: Path | None = None  # a checkout's src folder

    @staticmethod
    def at(name):
        """A checkout, which runs on this Python, or the `wavetank` command of a virtual environment."""
        path = Path(name).resolve()
        if (path / "src" / "wavetank").is_dir():
            return Wavetank(Path(sys.executable), path / "src")
        if path.is_file() and path.with_name("python").exists():
            return Wavetank(path.with_name("python"))
        raise ArgumentTypeError(f"{name} is neither a checkout nor a command with a `python` beside it")

    def run(self, arguments, cache, **variables):
        """Runs its Python with these arguments."""
        environment = os.environ | variables | {"WAVETANK_CACHE": str(cache)}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        environment.pop("PYTHONPATH", None)
        if self.source:
            environment["PYTHONPATH"] = str(self.source)
        return timed([self.python, *arguments], environment)


def timed(command, environment=None):
    """Runs a command, and shows what it printed only if it fails."""
    with tempfile.TemporaryFile("w+", errors="replace") as output, tempfile.TemporaryFile() as messages:
        try:
            cpu = cost(
                *command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=messages
            ).cpu
        except (OSError, subprocess.CalledProcessError) as error:
            output.seek(0)
            messages.seek(0)
            sys.exit(f"{output.read()}{messages.read().decode(errors='replace')}{error}")
        output.seek(0)
        return Timing(cpu, output.read())


def under_exec(options, *program):
    """Python's arguments for `wavetank exec`."""
    return ["-m", "wavetank", "exec", *options, "--", *program]


def in_each_cache_state(wavetank, work, other_work, **variables):
    """Times `work` after `other_work` has run, then again, and then with nothing cached."""
    with tempfile.TemporaryDirectory() as shared, tempfile.TemporaryDirectory() as empty:
        wavetank.run(other_work, shared, **variables)
        return [wavetank.run(work, cache, **variables) for cache in (shared, shared, empty)]


def parser_for(description, benchmarks):
    """The arguments that every comparison takes."""

    def benchmark(name):
        if name not in benchmarks:
            raise ArgumentTypeError(f"choose from {', '.join(benchmarks)}")
        return benchmarks[name]

    parser = ArgumentParser(description=description)
    parser.add_argument("chosen", nargs="*", type=benchmark, metavar="NAME", help=", ".join(benchmarks))
    parser.add_argument("--against", type=Wavetank.at, required=True, help="a checkout or a wavetank command")
    parser.set_defaults(chosen=list(benchmarks.values()))
    return parser


def compare(options):
    """Prints a table. Each benchmark takes the two versions and the options, and gives rows."""
    versions = options.against, Wavetank.at(ROOT)
    with tempfile.TemporaryDirectory() as cache:
        for wavetank in versions:
            wavetank.run(["-c", _COMPILE_PACKAGE], cache)  # as pip does when it installs
    print("| | The other | This one | Times faster |\n|---|--:|--:|--:|")
    for benchmark in options.chosen:
        for line in benchmark(versions, options):
            print(line, flush=True)


def row(label, theirs, ours):
    return f"| {label} | {duration(theirs)} | {duration(ours)} | {_figure(theirs / ours)} |"


def rows_by_cache_state(label, theirs, ours):
    for state, their_run, our_run in zip(CACHE_STATES, theirs, ours, strict=True):
        yield row(f"{label}, {state}", their_run.cpu, our_run.cpu)


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{_figure(seconds / size)} {unit}"
    return f"{_figure(seconds * 1e9)} ns"


def _figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
