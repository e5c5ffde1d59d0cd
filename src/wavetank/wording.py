"""Small pieces of English that messages share."""

from collections.abc import Sequence


def plural(count: int, noun: str) -> str:
    """The noun as it follows this number: "wave" or "waves"."""
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """Such as "1 wave" and "1,024 waves"."""
    return f"{count:,} {plural(count, noun)}"


def wave_name(group: Sequence[int], wave: int) -> str:
    """Such as "workgroup (1,0,0), wave 2"."""
    return "workgroup ({},{},{}), wave {}".format(*group, wave)
