"""Prints the CPU time of the slowest of a kernel's first steps in the debugger. small.py runs this.

python benchmarks/first_steps.py TARGET CODE_OBJECT KERNEL
"""

import sys
from pathlib import Path

from measuring import cpu_time

import wavetank
from wavetank.debugger import Debugger, Launch

sys.path.insert(0, str(Path(__file__).with_name("workloads")))
import cases

STEPS = 4


def main(target, code_object, name):
    kernel = wavetank.Device(target, threads=1).load(code_object)[name]
    case = getattr(cases, name)(1)
    with Debugger(Launch(kernel, case.groups, cases.GROUP, case.args)) as debugger:
        debugger.start()
        print(max(cpu_time(debugger.step) for _ in range(STEPS)))


if __name__ == "__main__":
    main(*sys.argv[1:])
