"""What a kernel's code shows about the types of its arguments. `argument_use` finds it out."""

from dataclasses import dataclass, field

from wavetank.api.type_names import Number


@dataclass(slots=True)
class Use:
    """Of one dword of the kernarg block, or of all that one pointer points to."""

    floats: set[Number] = field(default_factory=set)  # the types as which it is computed with
    altered_floats: set[Number] = field(default_factory=set)  # the same, once masked or shifted
    integer: bool = False  # it goes into integer arithmetic, or an address
    surely_integer: bool = False  # and that in a register which holds it on every path
    converted: bool = False  # from an integer to a float
    stored_through: set[int] = field(default_factory=set)  # the kernarg offsets of pointers
    lost: bool = False  # it goes to other memory, or into a call

    @staticmethod
    def of_all(uses: "list[Use]") -> "Use":
        total = Use()
        for use in uses:
            total.floats |= use.floats
            total.altered_floats |= use.altered_floats
            total.integer |= use.integer
            total.surely_integer |= use.surely_integer
            total.converted |= use.converted
            total.stored_through |= use.stored_through
            total.lost |= use.lost
        return total


@dataclass(frozen=True, slots=True)
class Usage:
    """Of all of a kernel's arguments, by kernarg offset. Those that are never used may be missing."""

    values: dict[int, Use]
    elements: dict[int, Use]  # what pointers point to
    computes_floats: bool
