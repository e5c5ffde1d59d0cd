"""Hardware registers and clocks, and the other instructions that change MODE.

Few of these registers are stored. Most are put together from the wave's state when they are read, and MODE
is a constant of the translation.
"""

from collections.abc import Callable
from functools import partial

from wavetank.isa.immediates import hardware_field
from wavetank.isa.instruction import FLAT_SCRATCH, M0, SCC, VCC
from wavetank.lanes import U32, U64, Value, constant, select, split
from wavetank.semantics.addresses import PRIVATE_BASE, SCRATCH_BASE, SHARED_BASE
from wavetank.semantics.clocks import real_time, shader_cycles
from wavetank.semantics.execution import Execution
from wavetank.semantics.mode import BANK_BITS, BANKS, DENORMALS, GPR_INDEXING, ROUNDING, VSKIP, Mode
from wavetank.semantics.registry import defines, family
from wavetank.semantics.wave import Wave

# State that no operand can name lives in spare scalar registers.
EXCEPTIONS = SCC + 1  # the flags that the kernel has written; arithmetic raises none
FORKS = SCC + 2  # MODE's branch stack pointer

# The numbers of hardware registers
_MODE = 1
_STATUS = 2
_TRAPSTS = 3
_HW_ID = 4
_STATE_PRIV = 4
_GPR_ALLOC = 5
_LDS_ALLOC = 6
_SH_MEM_BASES = 15
_EXCP_FLAG_USER = 18
_FLAT_SCRATCH_LOW = 20
_FLAT_SCRATCH_HIGH = 21
_HW_ID1 = 23
_HW_ID2 = 24
_IB_STS2 = 28
_SHADER_CYCLES = 29
_SHADER_CYCLES_HI = 30

_FORKS_FIRST = 29  # the first bit of the branch stack pointer in MODE
_GET_REALTIME = 0x83  # a message


def _fields(*fields: tuple[int, Value | int]) -> Value:
    """A register's value, from the first bit and the value of each field."""
    word = constant(0, U32)
    for first, value in fields:
        word |= (value.to(U32) if isinstance(value, Value) else value) << first
    return word


def _mode(wave: Wave) -> Value:
    mode = constant(wave.mode, U32)
    return mode if wave.target.has("gfx10-insts") else mode | wave.scalar(FORKS) << _FORKS_FIRST


def _status(wave: Wave) -> Value:
    has_trap_handler = 6, 1
    in_group = 11, wave.state("group.waves") > 1
    execz = 9, wave.exec == 0
    vccz = 10, wave.mask(VCC) == 0
    valid = 16, 1
    status = _fields(has_trap_handler, execz, vccz, in_group, valid)
    if wave.target.has("gfx12-insts"):  # which moved SCC to STATE_PRIV
        wave64 = 29, wave.size == 64
        return status | _fields(wave64)
    return status | wave.scc.to(U32)


def _private_state(wave: Wave) -> Value:
    scc = 9, wave.scc
    scratch_enabled = 18, wave.state("scratch_size") != 0
    return _fields(scc, scratch_enabled)


def _lds_allocated(wave: Wave) -> Value:
    granules = (wave.state("lds_size") + 255) >> 8
    return _fields((12, granules))


def _aperture_bases(wave: Wave) -> Value:
    return _fields((0, PRIVATE_BASE >> 48), (16, SHARED_BASE >> 48))


# Hardware promises nothing of where a wave runs. Ours go round four SIMDs, and workgroups round a few units.


def _place(wave: Wave) -> tuple[Value, Value, Value]:
    index = wave.state("index")
    return index >> 2, index & 3, wave.state("cluster.index").to(U32) & 3


def _gcn_id(wave: Wave) -> Value:
    slot, simd, unit = _place(wave)
    return _fields((0, slot), (4, simd), (8, unit), (30, 1))


def _rdna_id(wave: Wave) -> Value:
    slot, simd, unit = _place(wave)
    return _fields((0, slot), (8, simd), (10, unit))


def _registers_allocated(wave: Wave) -> Value:
    """Every wave's registers and LDS start at zero, so only the sizes show."""
    kernel = wave.kernel
    vgprs = kernel.total_vgprs // 4 - 1
    sgprs = (kernel.sgprs - 1) // 16
    if wave.target.has("gfx90a-insts"):
        return _fields((6, vgprs // 2), (12, kernel.vgprs // 4 - 1), (24, sgprs))
    return _fields((8, vgprs), (24, 0 if wave.target.has("gfx10-insts") else sgprs))


def _scratch_base(half: int, wave: Wave) -> Value:
    if not wave.target.has("architected-flat-scratch"):
        return wave.scalar(FLAT_SCRATCH + half)
    size = wave.state("scratch_size").to(U64)
    return split(select(size == 0, 0, SCRATCH_BASE + wave.state("index").to(U64) * size * wave.size))[half]


def _cluster_place(wave: Wave) -> Value:
    return _fields((6, wave.state("group.cluster_id")), (21, wave.state("group.in_cluster")))


def _exceptions_number(wave: Wave) -> int:
    return _EXCP_FLAG_USER if wave.target.has("gfx12-insts") else _TRAPSTS


# Each register's number, the feature that brings it and the one that takes it away. The rest read as zero.
_READABLE: tuple[tuple[int, str | None, str | None, Callable[[Wave], Value]], ...] = (
    (_MODE, None, None, _mode),
    (_STATUS, None, None, _status),
    (_HW_ID, None, "gfx10-insts", _gcn_id),
    (_STATE_PRIV, "gfx12-insts", None, _private_state),
    (_GPR_ALLOC, None, "gfx11-insts", _registers_allocated),
    (_LDS_ALLOC, None, "gfx11-insts", _lds_allocated),
    (_SH_MEM_BASES, "gfx9-insts", "gfx12-insts", _aperture_bases),
    (_FLAT_SCRATCH_LOW, "gfx10-insts", None, partial(_scratch_base, 0)),
    (_FLAT_SCRATCH_HIGH, "gfx10-insts", None, partial(_scratch_base, 1)),
    (_HW_ID1, "gfx10-insts", None, _rdna_id),
    (_HW_ID2, "gfx10-insts", None, lambda wave: _fields((8, 1))),  # the first compute engine
    (_IB_STS2, "clusters", None, _cluster_place),
    (_SHADER_CYCLES, "gfx10-3-insts", "gfx12-insts", lambda wave: shader_cycles(wave).to(U32).field(0, 20)),
    (_SHADER_CYCLES, "gfx12-insts", None, lambda wave: split(shader_cycles(wave))[0]),
    (_SHADER_CYCLES_HI, "gfx12-insts", None, lambda wave: split(shader_cycles(wave))[1]),
)


def _read(wave: Wave, number: int) -> Value:
    if number == _exceptions_number(wave):
        return wave.scalar(EXCEPTIONS)
    has = wave.target.has
    for candidate, since, until, read in _READABLE:
        if candidate == number and (not since or has(since)) and not (until and has(until)):
            return read(wave)
    return constant(0, U32)


def _named(x: Execution) -> tuple[int, int, int]:
    """A register's number, and the first bit and the mask of a field in it."""
    number, first, width = hardware_field(x.field("imm"))
    return number, first, (1 << width) - 1 << first & U32.ones


def _writable_mode(wave: Wave) -> int:
    """The bits of MODE that s_setreg can change, but for the branch stack pointer."""
    if wave.target.has("gfx1250-insts"):
        return 0x0F8F_F0FF
    if wave.target.has("gfx12-insts"):
        return 0x0980_00FF
    return 0x08BF_FFFF if wave.target.has("gfx10-insts") else 0x1D87_FFFF


@defines("s_getreg_b32")
def _get_register(x: Execution) -> None:
    number, first, mask = _named(x)
    x.write("sdst", (_read(x.wave, number) & mask) >> first)


@family(s_setreg_b32=False, s_setreg_imm32_b32=True)
def _set_register(from_literal: bool, x: Execution) -> None:
    """Writes MODE, the exception flags or FLAT_SCRATCH. Only a trap handler can write the others."""
    wave = x.wave
    source = x.src(0, U32)
    number, first, mask = _named(x)

    def merged(old: Value, writable: int = -1) -> Value:
        return old & ~(mask & writable) | source << first & mask & writable

    if number == _MODE:
        mode = merged(constant(wave.mode, U32), _writable_mode(wave))
        if from_literal and x.target.has("setreg-vgpr-msb-fixup"):
            # Whatever the field, the literal's own bits set the banks. LLVM relies on that.
            mode = mode & ~BANK_BITS | source & BANK_BITS
        if mask >> _FORKS_FIRST and not x.target.has("gfx10-insts"):
            wave.set_scalar(FORKS, merged(_mode(wave)) >> _FORKS_FIRST)
        wave.switch_mode(mode)
    elif number == _exceptions_number(wave):
        wave.set_scalar(EXCEPTIONS, merged(wave.scalar(EXCEPTIONS)))
    elif number in (_FLAT_SCRATCH_LOW, _FLAT_SCRATCH_HIGH) and x.target.has("gfx10"):
        register = FLAT_SCRATCH + number - _FLAT_SCRATCH_LOW
        wave.set_scalar(register, merged(wave.scalar(register)))


@defines("v_clrexcp")
def _clear_exceptions(x: Execution) -> None:
    x.wave.set_scalar(EXCEPTIONS, x.wave.scalar(EXCEPTIONS) & ~0x7F)


@defines("s_round_mode")
def _set_rounding(x: Execution) -> None:
    x.wave.mode = x.mode.with_field(ROUNDING, 4, x.field("imm"))


@defines("s_denorm_mode")
def _set_denormals(x: Execution) -> None:
    x.wave.mode = x.mode.with_field(DENORMALS, 4, x.field("imm"))


@defines("s_set_vgpr_msb")
def _set_banks(x: Execution) -> None:
    sources = x.field("imm") & 63
    destination = x.field("imm") >> 6 & 3
    x.wave.mode = x.mode.with_field(BANKS, 8, sources << 2 | destination)


@defines("s_setvskip")
def _set_vskip(x: Execution) -> None:
    # Code is translated for one mode, so a bit that is not known yet becomes a branch to the other mode.
    skips = x.src(0, U32).bit(x.src(1, U32))
    x.wave.mode = Mode(x.mode | VSKIP if skips.known else x.mode & ~VSKIP)
    if skips.known is None:
        x.wave.branch(x.wave.next_address, skips, Mode(x.mode | VSKIP))


@defines("s_set_gpr_idx_idx")
def _set_index(x: Execution) -> None:
    x.wave.set_scalar(M0, x.wave.scalar(M0) & ~0xFF | x.src(0, U32) & 0xFF)


@defines("s_set_gpr_idx_mode")
def _set_indexed_operands(x: Execution) -> None:
    x.wave.set_scalar(M0, x.wave.scalar(M0) & ~0xF000 | (x.field("imm") & 15) << 12)


@defines("s_set_gpr_idx_on")
def _start_indexing(x: Execution) -> None:
    _set_index(x)
    _set_indexed_operands(x)
    x.wave.mode = Mode(x.mode | GPR_INDEXING)


@defines("s_set_gpr_idx_off")
def _stop_indexing(x: Execution) -> None:
    x.wave.mode = Mode(x.mode & ~GPR_INDEXING)


@defines("s_memtime", "s_get_shader_cycles_u64")
def _read_cycles(x: Execution) -> None:
    x.write("sdst", shader_cycles(x.wave))


@defines("s_memrealtime")
def _read_real_time(x: Execution) -> None:
    x.write("sdst", real_time(x.wave))


@defines("s_sendmsg_rtn_b32", "s_sendmsg_rtn_b64")
def _ask_by_message(x: Execution) -> None:
    """The other messages ask for a doorbell, a trap handler or a shader engine, and ours are all zero."""
    answer = real_time(x.wave) if x.field("imm") == _GET_REALTIME else constant(0, U64)
    x.write_dwords("sdst", split(answer)[: x.operands["sdst"].dwords])


@defines("s_get_waveid_in_workgroup")
def _get_wave_id(x: Execution) -> None:
    x.write("sdst", x.wave.state("index"))


@defines("s_alloc_vgpr")
def _allocate_vgprs(x: Execution) -> None:
    """A wave keeps the registers that its descriptor asks for, so a request for more fails."""
    x.wave.set_scc(x.src(0, U32) <= x.wave.kernel.vgprs)
