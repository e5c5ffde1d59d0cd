"""Kernel descriptors. One table of fields serves reading, writing and finding reserved bits."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from wavetank.findings import InputError
from wavetank.isa.targets import Target

SIZE = 64
SIZE_V2 = 256

# The first bit of each word that has several fields.
RSRC3 = 44 * 8
RSRC1 = 48 * 8
RSRC2 = 52 * 8
PROPERTIES = 56 * 8
PRELOAD = 58 * 8

# Target features.
GFX9 = "gfx9-insts"
GFX90A = "gfx90a-insts"
GFX10 = "gfx10-insts"
GFX11 = "gfx11-insts"
GFX12 = "gfx12-insts"
GFX1250 = "gfx1250-insts"


class Field(NamedTuple):
    name: str  # its .amdhsa_ directive where it has one, otherwise its name in LLVM's AMDGPUUsage
    bit: int
    width: int
    needs: str | None = None  # only on targets with this feature
    unless: str | None = None  # and without this one
    zero: bool = False  # belongs to the command processor; a compiler must leave it 0
    signed: bool = False
    unit: int = 0  # if not 0, the bits hold value / unit - 1

    @property
    def mask(self) -> int:
        return ((1 << self.width) - 1) << self.bit

    def exists_on(self, target: Target) -> bool:
        if self.unless and target.has(self.unless):
            return False
        return not self.needs or target.has(self.needs)

    def read(self, bits: int) -> int:
        value = (bits & self.mask) >> self.bit
        if self.signed and value >> (self.width - 1):
            value -= 1 << self.width
        return (value + 1) * self.unit if self.unit else value

    def write(self, bits: int, value: int) -> int:
        stored = value // self.unit - 1 if self.unit else value
        bits = (bits & ~self.mask) | ((stored << self.bit) & self.mask)
        if self.read(bits) != value:
            raise InputError(f"the descriptor field {self.name} cannot hold {value}")
        return bits


ENTRY_OFFSET = Field("kernel_code_entry_byte_offset", 16 * 8, 64, signed=True)
# amd_kernel_code_t keeps these where the later descriptor does.
SHARED = (
    ENTRY_OFFSET,
    Field("granulated_workitem_vgpr_count", RSRC1, 6),
    Field("granulated_wavefront_sgpr_count", RSRC1 + 6, 4),
    Field("priority", RSRC1 + 10, 2, zero=True),
    Field("float_round_mode_32", RSRC1 + 12, 2),
    Field("float_round_mode_16_64", RSRC1 + 14, 2),
    Field("float_denorm_mode_32", RSRC1 + 16, 2),
    Field("float_denorm_mode_16_64", RSRC1 + 18, 2),
    Field("priv", RSRC1 + 20, 1, zero=True),
    Field("dx10_clamp", RSRC1 + 21, 1, unless=GFX12),
    Field("round_robin_scheduling", RSRC1 + 21, 1, GFX12),
    Field("debug_mode", RSRC1 + 22, 1, zero=True),
    Field("ieee_mode", RSRC1 + 23, 1, unless=GFX12),
    Field("disable_perf", RSRC1 + 23, 1, GFX12, zero=True),
    Field("bulky", RSRC1 + 24, 1, zero=True),
    Field("cdbg_user", RSRC1 + 25, 1, zero=True),
    Field("fp16_overflow", RSRC1 + 26, 1, GFX9),
    Field("flat_scratch_is_nv", RSRC1 + 27, 1, GFX1250),
    Field("workgroup_processor_mode", RSRC1 + 29, 1, GFX10),
    Field("memory_ordered", RSRC1 + 30, 1, GFX10),
    Field("forward_progress", RSRC1 + 31, 1, GFX10),
    Field("enable_private_segment", RSRC2, 1),
    Field("user_sgpr_count", RSRC2 + 1, 5, unless=GFX1250),
    Field("user_sgpr_count", RSRC2 + 1, 6, GFX1250),
    Field("enable_trap_handler", RSRC2 + 6, 1, unless=GFX12, zero=True),
    Field("enable_dynamic_vgpr", RSRC2 + 6, 1, GFX12, unless=GFX1250),
    Field("system_sgpr_workgroup_id_x", RSRC2 + 7, 1),
    Field("system_sgpr_workgroup_id_y", RSRC2 + 8, 1),
    Field("system_sgpr_workgroup_id_z", RSRC2 + 9, 1),
    Field("system_sgpr_workgroup_info", RSRC2 + 10, 1),
    Field("system_vgpr_workitem_id", RSRC2 + 11, 2),
    Field("exception_address_watch", RSRC2 + 13, 1, zero=True),
    Field("exception_memory", RSRC2 + 14, 1, zero=True),
    Field("granulated_lds_size", RSRC2 + 15, 9, zero=True),
    Field("exception_fp_ieee_invalid_op", RSRC2 + 24, 1),
    Field("exception_fp_denorm_src", RSRC2 + 25, 1),
    Field("exception_fp_ieee_div_zero", RSRC2 + 26, 1),
    Field("exception_fp_ieee_overflow", RSRC2 + 27, 1),
    Field("exception_fp_ieee_underflow", RSRC2 + 28, 1),
    Field("exception_fp_ieee_inexact", RSRC2 + 29, 1),
    Field("exception_int_div_zero", RSRC2 + 30, 1),
    Field("user_sgpr_private_segment_buffer", PROPERTIES, 1),
    Field("user_sgpr_dispatch_ptr", PROPERTIES + 1, 1),
    Field("user_sgpr_queue_ptr", PROPERTIES + 2, 1),
    Field("user_sgpr_kernarg_segment_ptr", PROPERTIES + 3, 1),
    Field("user_sgpr_dispatch_id", PROPERTIES + 4, 1),
    Field("user_sgpr_flat_scratch_init", PROPERTIES + 5, 1),
    Field("user_sgpr_private_segment_size", PROPERTIES + 6, 1),
    Field("wavefront_size32", PROPERTIES + 10, 1, GFX10),
)
FIELDS = (
    *SHARED,
    Field("group_segment_fixed_size", 0, 32),
    Field("private_segment_fixed_size", 32, 32),
    Field("kernarg_size", 64, 32),
    Field("accum_offset", RSRC3, 6, GFX90A, unit=4),
    Field("tg_split", RSRC3 + 16, 1, GFX90A),
    Field("shared_vgpr_count", RSRC3, 4, GFX10, unless=GFX12),
    Field("inst_pref_size", RSRC3 + 4, 6, GFX11, unless=GFX12),
    Field("inst_pref_size", RSRC3 + 4, 8, GFX12),
    Field("trap_on_start", RSRC3 + 10, 1, GFX11, unless=GFX12, zero=True),
    Field("trap_on_end", RSRC3 + 11, 1, GFX11, unless=GFX12, zero=True),
    Field("glg_en", RSRC3 + 13, 1, GFX12),
    Field("named_barrier_count", RSRC3 + 14, 3, GFX1250),  # in blocks of four barriers
    Field("enable_dynamic_vgpr", RSRC3 + 17, 1, GFX1250),
    Field("tcp_split", RSRC3 + 18, 3, GFX1250),
    Field("enable_didt_throttle", RSRC3 + 21, 1, GFX1250),
    Field("image_op", RSRC3 + 31, 1, GFX11),
    Field("uses_dynamic_stack", PROPERTIES + 11, 1),
    Field("user_sgpr_kernarg_preload_length", PRELOAD, 7, "kernarg-preload"),
    Field("user_sgpr_kernarg_preload_offset", PRELOAD + 7, 9, "kernarg-preload"),
)
FIELDS_V2 = (
    *SHARED,
    Field("amd_code_version_major", 0, 32),
    Field("amd_code_version_minor", 4 * 8, 32),
    Field("amd_machine_kind", 8 * 8, 16),
    Field("amd_machine_version_major", 10 * 8, 16),
    Field("amd_machine_version_minor", 12 * 8, 16),
    Field("amd_machine_version_stepping", 14 * 8, 16),
    Field("kernel_code_prefetch_byte_offset", 24 * 8, 64, signed=True),
    Field("kernel_code_prefetch_byte_size", 32 * 8, 64),
    Field("user_sgpr_grid_workgroup_count_x", PROPERTIES + 7, 1),
    Field("user_sgpr_grid_workgroup_count_y", PROPERTIES + 8, 1),
    Field("user_sgpr_grid_workgroup_count_z", PROPERTIES + 9, 1),
    Field("enable_ordered_append_gds", PROPERTIES + 16, 1),
    Field("private_element_size", PROPERTIES + 17, 2),
    Field("is_ptr64", PROPERTIES + 19, 1),
    Field("uses_dynamic_stack", PROPERTIES + 20, 1),
    Field("is_debug_enabled", PROPERTIES + 21, 1),
    Field("is_xnack_enabled", PROPERTIES + 22, 1),
    Field("private_segment_fixed_size", 60 * 8, 32),
    Field("group_segment_fixed_size", 64 * 8, 32),
    Field("gds_segment_byte_size", 68 * 8, 32),
    Field("kernarg_size", 72 * 8, 64),
    Field("workgroup_fbarrier_count", 80 * 8, 32),
    Field("wavefront_sgpr_count", 84 * 8, 16),
    Field("workitem_vgpr_count", 86 * 8, 16),
    Field("reserved_vgpr_first", 88 * 8, 16),
    Field("reserved_vgpr_count", 90 * 8, 16),
    Field("reserved_sgpr_first", 92 * 8, 16),
    Field("reserved_sgpr_count", 94 * 8, 16),
    Field("debug_wavefront_private_segment_offset_sgpr", 96 * 8, 16),
    Field("debug_private_segment_buffer_sgpr", 98 * 8, 16),
    Field("kernarg_segment_alignment", 100 * 8, 8),
    Field("group_segment_alignment", 101 * 8, 8),
    Field("private_segment_alignment", 102 * 8, 8),
    Field("wavefront_size", 103 * 8, 8),
    Field("call_convention", 104 * 8, 32, signed=True),
    Field("runtime_loader_kernel_symbol", 120 * 8, 64),
    Field("control_directives", 128 * 8, 128 * 8),
)
NAMES = frozenset(field.name for field in (*FIELDS, *FIELDS_V2))


@cache
def fields(target: Target, size: int = SIZE) -> Mapping[str, Field]:
    """The fields that a target has, in the order of their bits."""
    ordered = sorted(FIELDS if size == SIZE else FIELDS_V2, key=lambda field: field.bit)
    return {field.name: field for field in ordered if field.exists_on(target)}


class Descriptor(Mapping[str, int]):
    """The 64-byte descriptor, or the 256-byte `amd_kernel_code_t` of code object v2.

    Iterating gives the fields that the target has. A field that only other targets have reads as 0.
    """

    def __init__(self, data: bytes, target: Target) -> None:
        if len(data) not in (SIZE, SIZE_V2):
            raise InputError(f"a kernel descriptor has {SIZE} or {SIZE_V2} bytes, not {len(data)}")
        self.target = target
        self.size = len(data)
        self.fields = fields(target, self.size)
        self._bits = int.from_bytes(data, "little")

    def __getitem__(self, name: str) -> int:
        if name not in NAMES:
            raise KeyError(name)
        return self.fields[name].read(self._bits) if name in self.fields else 0

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __bytes__(self) -> bytes:
        return self._bits.to_bytes(self.size, "little")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Descriptor) and (bytes(self), self.target) == (bytes(other), other.target)

    def __hash__(self) -> int:
        return hash(self._bits)

    def __repr__(self) -> str:
        return f"Descriptor({', '.join(f'{name}={value}' for name, value in self.items() if value)})"

    def replace(self, **values: int) -> "Descriptor":
        bits = self._bits
        for name, value in values.items():
            if name in self.fields:
                bits = self.fields[name].write(bits, value)
            elif self[name] != value:
                raise InputError(f"descriptors for {self.target} have no field {name}")
        return self._with_bits(bits)

    @property
    def reserved_bits(self) -> tuple[int, ...]:
        """The bits that are set but belong to no field on this target, counted from the first byte."""
        stray = self._bits & ~_used_bits(self.target, self.size)
        return tuple(bit for bit in range(stray.bit_length()) if stray >> bit & 1)

    def without_reserved_bits(self) -> "Descriptor":
        return self._with_bits(self._bits & _used_bits(self.target, self.size))

    def _with_bits(self, bits: int) -> "Descriptor":
        return Descriptor(bits.to_bytes(self.size, "little"), self.target)


@cache
def _used_bits(target: Target, size: int) -> int:
    return sum(field.mask for field in fields(target, size).values())
