"""The chips that code can be built for, and what each of them has."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from wavetank.findings import InputError
from wavetank.isa.tables import table_lines

_HOLDERS = {name: frozenset(holders) for name, *holders in map(str.split, table_lines("features"))}
_SETTINGS = {"sramecc": "sramecc-support", "xnack": "xnack-support"}  # in the order that ids list them


@dataclass(frozen=True, slots=True)
class Target:
    """A processor with its target id settings. A setting of None means "any"."""

    name: str
    mach: int = field(compare=False)  # the low byte of an ELF header's e_flags
    family: str = field(compare=False)  # names the opcode table
    version: tuple[int, int, int] = field(compare=False)
    generic_name: str | None = field(compare=False)  # the generic target whose code also runs here
    aliases: tuple[str, ...] = field(compare=False)
    features: frozenset[str] = field(compare=False)  # LLVM's subtarget features, implied ones included
    xnack: bool | None = None
    sramecc: bool | None = None

    def __str__(self) -> str:
        return self.id

    def __repr__(self) -> str:
        return f"target({self.id!r})"

    @property
    def id(self) -> str:
        parts = [self.name]
        for setting in _SETTINGS:
            on = getattr(self, setting)
            if on is not None:
                parts.append(setting + ("+" if on else "-"))
        return ":".join(parts)

    @property
    def generic(self) -> bool:
        return self.has("requires-cov6")

    @property
    def wave_sizes(self) -> tuple[int, ...]:
        """The wave sizes it supports, the default first."""
        if not self.has("gfx10-insts"):
            return (64,)
        return (32,) if self.has("gfx1250-insts") else (32, 64)

    @property
    def default_wave_size(self) -> int:
        return self.wave_sizes[0]

    def has(self, feature: str) -> bool:
        if feature in self.features:
            return True
        if feature not in _HOLDERS:
            raise KeyError(f"no target feature is called {feature!r}")
        return False

    def with_settings(self, *, xnack: bool | None = None, sramecc: bool | None = None) -> "Target":
        """This processor with these settings, leaving out those that it does not support."""
        return replace(
            self,
            xnack=xnack if self.has("xnack-support") else None,
            sramecc=sramecc if self.has("sramecc-support") else None,
        )

    def runs_on(self, device: "Target") -> bool:
        """Whether code for this target loads on `device`. A device's unstated setting suits any code."""
        pairs = ((self.xnack, device.xnack), (self.sramecc, device.sramecc))
        return self.name in (device.name, device.generic_name) and all(
            None in (wanted, actual) or wanted == actual for wanted, actual in pairs
        )


def _parse(line: str) -> Target:
    name, mach, family, version, generic, *aliases = line.split()
    major, minor, stepping = map(int, version.split("."))
    features = frozenset(feature for feature, holders in _HOLDERS.items() if name in holders)
    generic_name = None if generic == "-" else generic
    return Target(name, int(mach, 16), family, (major, minor, stepping), generic_name, (*aliases,), features)


TARGETS: Mapping[str, Target] = {found.name: found for found in map(_parse, table_lines("targets"))}
_BY_NAME = {name: found for found in TARGETS.values() for name in (found.name, *found.aliases)}
_BY_MACH = {found.mach: found for found in TARGETS.values()}


def target(id_text: str) -> Target:
    """The target with this id, such as gfx942, fiji or gfx90a:sramecc+:xnack-."""
    name, *parts = id_text.strip().lower().split(":")
    if name not in _BY_NAME:
        from difflib import get_close_matches

        close = get_close_matches(name, _BY_NAME)
        hint = f"did you mean {' or '.join(close)}?" if close else f"the targets are {', '.join(TARGETS)}"
        raise InputError(f"unknown target {id_text!r}; {hint}")
    found = _BY_NAME[name]
    settings: dict[str, bool] = {}
    for part in parts:
        setting = part[:-1]
        sign = part[-1:]
        if setting not in _SETTINGS or sign not in ("+", "-"):
            raise InputError(f"target {id_text!r}: {part!r} is not xnack+, xnack-, sramecc+ or sramecc-")
        if not found.has(_SETTINGS[setting]):
            raise InputError(f"target {id_text!r}: {found.name} has no {setting} setting")
        if setting in settings:
            raise InputError(f"target {id_text!r} gives {setting} twice")
        settings[setting] = sign == "+"
    return found.with_settings(**settings)


def target_for_mach(mach: int) -> Target | None:
    """The target with this e_flags machine number, if it is one that we know."""
    return _BY_MACH.get(mach)
