"""Small pieces of English that messages share."""


def plural(count: int, noun: str) -> str:
    """The noun as it follows this number: "wave" or "waves"."""
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """Such as "1 wave" and "1,024 waves"."""
    return f"{count:,} {plural(count, noun)}"
