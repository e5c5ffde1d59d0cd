"""Runs one launch under several schedules, and reports the outputs that differ."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wavetank.findings import Finding, InputError, KernelError
from wavetank.machine.job import Job
from wavetank.machine.memory import Mapping
from wavetank.rules.race import RACE_SCHEDULE_DEPENDENT

LARGEST = 1 << 31  # bytes of writable memory, of which two copies are kept


def compare(run: Callable[[int], Job], seeds: range, mappings: list[Mapping]) -> Job:
    """Leaves memory as the first schedule did, and gives that one's job with the findings added."""
    memory = {
        mapping: np.frombuffer(mapping.contents(), np.uint8) for mapping in mappings if mapping.writable
    }
    if (size := sum(map(len, memory.values()))) > LARGEST:
        raise InputError(
            f"schedules can restore {LARGEST:,} bytes of writable memory, but the device has {size:,}"
        )
    before = {mapping: data.copy() for mapping, data in memory.items()}
    job = _run(run, seeds[0])
    after = {mapping: data.copy() for mapping, data in memory.items()}
    differences: dict[Mapping, dict[int, tuple[int, int]]] = {}
    for seed in seeds[1:]:
        _restore(memory, before)
        _run(run, seed)
        for mapping, data in memory.items():
            if (changed := data != after[mapping]).any():
                differences.setdefault(mapping, {})[seed] = int(changed.argmax()), int(changed.sum())
    _restore(memory, after)
    job.report(_finding(job, seeds, *pair) for pair in differences.items())
    job.conclude()
    if job.failure:
        raise job.failure
    return job


def _restore(memory: dict[Mapping, np.ndarray], copies: dict[Mapping, np.ndarray]) -> None:
    for mapping, data in memory.items():
        data[:] = copies[mapping]


def _run(run: Callable[[int], Job], seed: int) -> Job:
    try:
        return run(seed)
    except KernelError as error:
        error.findings = [
            replace(each, message=f"{each.message} (with seed {seed})", details=each.details | {"seed": seed})
            for each in error.findings
        ]
        raise


def _finding(job: Job, seeds: range, mapping: Mapping, differences: dict[int, tuple[int, int]]) -> Finding:
    seed, (offset, count) = next(iter(differences.items()))
    kernel = job.kernel
    return RACE_SCHEDULE_DEPENDENT.finding(
        f"{mapping.name} differs from seed {seeds[0]}'s result in {len(differences)} of {len(seeds)} "
        f"schedules (seeds {', '.join(map(str, differences))}); with seed {seed}, {count:,} bytes do, "
        f"from offset {offset:,}",
        f"replay one with seed={seed} and threads=1, and look for the cause with checks='all'",
        file=job.plan.executable.file,
        target=kernel.target.id,
        kernel=kernel.name,
        details={"memory": mapping.name, "seeds": list(differences), "offset": offset},
    )
