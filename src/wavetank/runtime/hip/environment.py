"""The environment variables that change what HIP does."""

from collections.abc import Mapping


def uuid(number: int) -> str:
    """Of one of the machine's devices."""
    return f"wavetank{number:08}"


def visible_devices(environment: Mapping[str, str], count: int) -> list[int]:
    """For each of HIP's ordinals, which of the machine's devices it is. The list ends at a bad entry."""
    setting = environment.get("HIP_VISIBLE_DEVICES", environment.get("CUDA_VISIBLE_DEVICES"))
    if setting is None:
        return list(range(count))
    known = {name: number for number in range(count) for name in (str(number), f"GPU-{uuid(number)}")}
    visible = []
    for entry in setting.split(","):
        if entry not in known:
            break
        visible.append(known[entry])
    return list(dict.fromkeys(visible))


def launches_block(environment: Mapping[str, str]) -> bool:
    setting = environment.get("HIP_LAUNCH_BLOCKING", "")
    return setting.isdecimal() and int(setting) % 2 == 1
