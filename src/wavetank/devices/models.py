"""Device models: a product's row in products.txt, with the figures that follow from its target."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from wavetank.findings import InputError
from wavetank.isa.targets import TARGETS, Target, target

KiB = 1 << 10
MiB = 1 << 20
GiB = 1 << 30

# Generic code must run on every member, so each maps to one with the smallest register file.
_MEMBERS = {
    "gfx9-generic": "gfx900",
    "gfx9-4-generic": "gfx942",
    "gfx10-1-generic": "gfx1010",
    "gfx10-3-generic": "gfx1030",
    "gfx11-generic": "gfx1102",
    "gfx12-generic": "gfx1201",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Model:
    """One HSA agent. docs/fit.md gives the source of each figure."""

    name: str
    target: Target
    units: int  # compute units
    engines: int  # shader engines
    units_per_wgp: int  # the units that one workgroup spreads over in WGP mode
    simds: int  # per unit
    wave_slots: int  # per SIMD
    vgprs: int  # per SIMD, 64 lanes wide. Wave32 sees twice as many, in granules twice as large.
    vgpr_granule: int
    sgprs: int  # per SIMD; 0 where every wave slot has its own
    sgpr_granule: int
    trap_sgprs: int  # what the runtime's trap handler adds to each wave
    lds: int  # bytes per unit
    lds_granule: int
    max_lds: int  # bytes per workgroup
    max_block: int  # work-items per workgroup
    barriers: int  # per unit; a workgroup of more than one wave takes one
    named_barriers: int  # per unit
    max_cluster: int  # workgroups; 1 where there are no clusters
    stack_size: int  # bytes per work-item for a kernel with a dynamic stack
    max_wave_scratch: int  # bytes
    scratch_granule: int  # bytes per wave
    scratch_slots: int  # waves per unit that can have scratch
    scratch_once_limit: int  # a queue that needs more bytes than this gets them for one dispatch at a time
    scratch_kept_limit: int  # what all queues together may keep between dispatches; 0 for no limit

    def __str__(self) -> str:
        return self.name if self.name == self.target.name else f"{self.name} ({self.target})"


FIGURES = tuple(field.name for field in fields(Model) if field.name not in ("name", "target"))
_MAY_BE_ZERO = (
    "sgprs",
    "trap_sgprs",
    "named_barriers",
    "stack_size",
    "scratch_once_limit",
    "scratch_kept_limit",
)


class Product(NamedTuple):
    names: list[str]
    target: str
    dies: int
    figures: dict[str, int]


def _product(line: str) -> Product:
    names, chip, units, _source, engines, dies, *others = line.split()
    figures = {"units": units, "engines": engines} | dict(other.split("=") for other in others)
    return Product(names.split(","), chip, int(dies), {name: int(value) for name, value in figures.items()})


_LINES = Path(__file__).with_name("products.txt").read_text().splitlines()
_ROWS = [_product(line) for line in _LINES if line and not line.startswith("#")]
PRODUCTS: Mapping[str, Product] = {name: row for row in _ROWS for name in row.names}
_BEST_KNOWN = {row.target: row for row in reversed(_ROWS)}  # a target's first row


def model(name: str | Target | Model, /, **overrides: int) -> Model:
    """A product (mi300x), or a target's best-known product (gfx942), with any figures replaced.

    Either kind of name may carry settings, as in mi210:xnack+.
    """
    found = name if isinstance(name, Model) else _named(str(name))
    figures: dict[str, Any] = {figure: _checked(figure, value) for figure, value in overrides.items()}
    if "units" in figures:  # engines keep their size, so that a cut-down device still holds clusters
        figures.setdefault("engines", max(found.engines * figures["units"] // found.units, 1))
    return replace(found, **figures) if figures else found


def _named(text: str) -> Model:
    chip, colon, settings = text.partition(":")
    key = re.sub(r"^amd|radeon|instinct|[\s_-]", "", chip.lower())
    if product := PRODUCTS.get(key):
        name = key
    else:
        try:
            known = target(chip).name
        except InputError:
            raise _unknown(chip, key) from None
        product = _BEST_KNOWN[_MEMBERS.get(known, known)]
        name = product.names[0]
    built_for = target(product.target + colon + settings)
    figures = _unit_figures(built_for) | _scratch_figures(built_for, product.dies) | product.figures
    return Model(name=name, target=built_for, **figures)


def _unknown(text: str, key: str) -> InputError:
    from difflib import get_close_matches

    close = get_close_matches(key, dict.fromkeys([*PRODUCTS, *TARGETS]))
    hint = f"did you mean {' or '.join(close)}?" if close else "give a target (gfx942) or a product (mi300x)"
    return InputError(f"unknown device {text!r}; {hint}")


def _checked(figure: str, value: int) -> int:
    if figure not in FIGURES:
        raise InputError(f"a device has no figure called {figure!r}; it has {', '.join(FIGURES)}")
    least = 0 if figure in _MAY_BE_ZERO else 1
    if not hasattr(value, "__index__") or not least <= value < 1 << 48:
        raise InputError(f"a device's {figure} must be a whole number from {least} to 2**48, not {value!r}")
    return operator.index(value)


def _unit_figures(chip: Target) -> dict[str, int]:
    figures = {"units_per_wgp": 1, "simds": 4, "wave_slots": 10, "vgprs": 256, "vgpr_granule": 4}
    figures |= {"sgprs": 800, "sgpr_granule": 16, "trap_sgprs": 16, "lds": 64 * KiB, "lds_granule": 512}
    figures |= {"max_block": 1024, "barriers": 16, "named_barriers": 0, "max_cluster": 1}
    # Later rows win.
    by_feature = {
        "gfx90a-insts": {"wave_slots": 8, "vgprs": 512, "vgpr_granule": 8},
        "gfx950-insts": {"lds": 160 * KiB, "lds_granule": 1280},
        "gfx10-insts": {"units_per_wgp": 2, "simds": 2, "wave_slots": 20, "vgprs": 512, "sgprs": 0},
        "gfx10-3-insts": {"wave_slots": 16, "vgpr_granule": 8, "lds_granule": 1024},
        "allocate1_5xvgprs": {"vgprs": 768, "vgpr_granule": 12},
        "gfx1250-insts": {
            "units_per_wgp": 1,
            "simds": 4,
            "lds": 320 * KiB,
            "lds_granule": 2048,
            "barriers": 32,
        },
        "clusters": {"named_barriers": 64, "max_cluster": 16},
    }
    for feature, changes in by_feature.items():
        if chip.has(feature):
            figures |= changes
    return figures | {"max_lds": figures["lds"]}


def _scratch_figures(chip: Target, dies: int) -> dict[str, int]:
    # COMPUTE_TMPRING_SIZE holds a wave's scratch as a count of granules.
    granule = 256 if chip.has("gfx11-insts") else 1024
    if chip.has("gfx12-insts"):
        count_bits = 18
    elif chip.has("gfx11-insts"):
        count_bits = 15
    else:
        count_bits = 13
    pool = dies * (8 if chip.has("gfx12-insts") else 4) * GiB
    # Where firmware lets it take scratch back at any time, ROCr lets queues keep far more.
    reclaims = chip.has("gfx940-insts") or chip.has("gfx1250-insts")
    return {
        "stack_size": 1024,
        "max_wave_scratch": granule * ((1 << count_bits) - 1),
        "scratch_granule": granule,
        "scratch_slots": 32,
        "scratch_once_limit": dies * 3 * GiB if reclaims else 140 * MiB,
        "scratch_kept_limit": 0 if reclaims else pool // 8,
    }
