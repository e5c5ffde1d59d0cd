"""What the families share: ways to write examples, and words for what hardware does."""

from dataclasses import replace
from typing import Any, TypedDict

from wavetank.findings import Example, statuses

HANG = "the kernel never finishes"
WRONG_AT_TIMES = "wrong results now and then, depending on timing"
HIP_REFUSES = f"HIP refuses it with {statuses.NO_BINARY}; the loader itself does not read metadata"
ONE_WAVE = "k(1, 64, [None])"


class Examples(TypedDict):
    """Keywords for a `Rule`."""

    faulty: Example
    sound: Example


def by_code(code: str, faulty: str, sound: str, **options: Any) -> Examples:
    """Examples that differ only in what replaces `{}` in their code."""
    example = Example(**options)
    return Examples(
        faulty=replace(example, code=code.replace("{}", faulty)),
        sound=replace(example, code=code.replace("{}", sound)),
    )


def by_launch(code: str, faulty: str, sound: str, **options: Any) -> Examples:
    """Examples that run one kernel in two ways."""
    example = Example(code, **options)
    return Examples(faulty=replace(example, run=faulty), sound=replace(example, run=sound))


def sanitized_hip(body: str, run: str) -> Example:
    """The body of a kernel that takes `data` and `flag`, run under all checks."""
    code = f"__global__ void k(int *data, int *flag) {{\n{body}\n}}"
    launch = f'data, flag = np.zeros(256, "i4"), np.zeros(1, "i4")\n{run}'
    return Example(code, language="hip", run=launch, checks="all")


def sanitized_assembly(code: str, target: str) -> Example:
    """A workgroup of 128 work-items, run under all checks."""
    return Example(code, target, lds=512, run='k(1, 128, [np.zeros(128, "i4")])', checks="all")
