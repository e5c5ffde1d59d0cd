"""Why a sequence that a row forbids may be less than an error, and who is to blame for it."""

from collections.abc import Callable

from wavetank.isa.hazards.rows import Doubt, Pair

FIX = "run `wavetank fix --doubtful`"
OLD_COMPILER = "LLVM 22 pads this, so an older compiler or inline assembly is at fault"


def disputed(reason: str) -> Doubt:
    """The sources disagree on whether hardware needs the padding."""
    return Doubt("warning", f"It is only a warning, because {reason}")


def compiler_fault(reason: str, remedy: str = FIX) -> Doubt:
    """A compiler is known to leave out padding that the manual asks for."""
    return Doubt("warning", f"In compiled code this is the compiler's fault: {reason}. To avoid it, {remedy}")


def tolerated(reason: str) -> Doubt:
    """Code that works on hardware depends on the sequence, so there is nothing to act on."""
    return Doubt("note", f"Hardware seems to tolerate it: {reason}")


def assembly_idiom(pair: Pair, reason: str) -> Doubt:
    """AMD's assembly depends on the sequence, but LLVM never emits it."""
    if not pair.compiled:
        return tolerated(reason)
    return Doubt(
        "warning",
        f"LLVM pads this, so inline assembly or a later edit is at fault. It may be harmless: {reason}",
    )


def doubt_if(test: Callable[[Pair], object], doubt: Doubt) -> Callable[[Pair], Doubt | None]:
    return lambda pair: doubt if test(pair) else None


def idiom_if(test: Callable[[Pair], object], reason: str) -> Callable[[Pair], Doubt | None]:
    return lambda pair: assembly_idiom(pair, reason) if test(pair) else None


SHIPPED = Doubt(
    "warning",
    "The manual forbids it, so whoever wrote the assembly is at fault. "
    "It is only a warning, because AMD ships assembly that has it too",
)
