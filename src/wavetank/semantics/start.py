"""A wave's registers as it starts. This runs as an extra instruction, so unused ones cost nothing."""

from wavetank.isa.instruction import EXEC, SCALARS, SCC, TTMP
from wavetank.lanes import U32, U64, Value, constant, split
from wavetank.objects import EntryRegister, entry_registers
from wavetank.semantics.access import scalar_load
from wavetank.semantics.addresses import SCRATCH_BASE
from wavetank.semantics.hardware_registers import EXCEPTIONS, FORKS
from wavetank.semantics.wave import AGPR, Wave

# The entry registers that are a copy of some of the wave's state, of 64 bits or of 32.
_POINTERS = {
    "dispatch_ptr": "dispatch.packet",
    "queue_ptr": "dispatch.queue",
    "kernarg_segment_ptr": "dispatch.kernarg",
    "dispatch_id": "dispatch.id",
}
_WORDS = {
    "workgroup_id_x": "group.x",
    "workgroup_id_y": "group.y",
    "workgroup_id_z": "group.z",
    "grid_workgroup_count_x": "dispatch.grid_x",
    "grid_workgroup_count_y": "dispatch.grid_y",
    "grid_workgroup_count_z": "dispatch.grid_z",
    "private_segment_size": "scratch_size",
}


def start(wave: Wave) -> None:
    kernel = wave.kernel
    target = wave.target
    # What nothing sets holds a pattern, since zeros would hide many bugs.
    pattern = wave.state("dispatch.pattern")
    for index in range(SCALARS):
        wave.set_scalar(index, pattern)
    for index in [*range(kernel.vgprs), *range(AGPR, AGPR + kernel.agprs)]:
        wave.set_vector(index, pattern, all_lanes=True)
    for index in (SCC, EXCEPTIONS, FORKS):
        wave.set_scalar(index, constant(0, U32))
    wave.set_scalars(EXEC, wave.state("lanes"))

    for register in entry_registers(kernel):
        for offset, value in enumerate(_contents(wave, register)[: register.dwords]):
            wave.set_scalar(register.first + offset, value)
    if target.has("architected-sgprs"):
        _set_trap_temporaries(wave)

    ids = wave.work_item_ids()
    dimensions = min(kernel.descriptor["system_vgpr_workitem_id"], 2) + 1
    if target.has("packed-tid"):
        wave.set_vector(0, ids.field(0, 10 * dimensions), all_lanes=True)
    else:
        for axis in range(dimensions):
            wave.set_vector(axis, ids.field(10 * axis, 10), all_lanes=True)
    wave.branch(kernel.start)


def _contents(wave: Wave, register: EntryRegister) -> list[Value]:
    name = register.name
    if name in _POINTERS:
        return list(split(wave.state(_POINTERS[name])))
    if name in _WORDS:
        return [wave.state(_WORDS[name])]
    match name:
        case "private_segment_buffer":
            return _scratch_descriptor(wave)
        case "flat_scratch_init" if wave.target.has("gfx9-insts"):
            return list(split(constant(SCRATCH_BASE, U64)))
        case "flat_scratch_init":  # an offset from a hidden base, and the size for each work-item
            return [constant(0, U32), wave.state("scratch_size")]
        case "private_segment_wavefront_offset":
            return [wave.state("index") * wave.state("scratch_size") * wave.size]
        case "workgroup_info":
            index = wave.state("index")
            info = (index == 0).to(U32) << 31 | wave.state("group.waves")
            return [info | index << 20 if wave.target.has("gfx10-3-insts") else info]
    return _preloaded_arguments(wave, register)


def _preloaded_arguments(wave: Wave, register: EntryRegister) -> list[Value]:
    """Registers past the end of the arguments are left unset."""
    skipped = 4 * wave.kernel.descriptor["user_sgpr_kernarg_preload_offset"]
    first = wave.state("dispatch.kernarg") + skipped
    size = wave.kernel.kernarg_size - skipped
    return [scalar_load(wave, first + 4 * n, 4)[0] for n in range(register.dwords) if 4 * n < size]


def _scratch_descriptor(wave: Wave) -> list[Value]:
    """As a wave gets it: the dwords of its lanes alternate, and the lane's number is added to the index."""
    swizzle = 1 << 31
    add_lane = 1 << 23
    index_stride = (3 if wave.size == 64 else 2) << 21
    xyzw = 4 | 5 << 3 | 6 << 6 | 7 << 9
    rdna = 20 << 12 | 1 << 24 | 2 << 28  # 32-bit unsigned; resource level 1; no range check
    gcn = 4 << 12 | 4 << 15 | 1 << 19  # unsigned; 32 bits; elements of 4 bytes
    format = rdna if wave.target.has("gfx10-insts") else gcn
    words = [SCRATCH_BASE, SCRATCH_BASE >> 32 | swizzle, -1, xyzw | format | index_stride | add_lane]
    return [constant(word, U32) for word in words]


def _set_trap_temporaries(wave: Wave) -> None:
    """These targets give a wave its cluster's place in the grid: without clusters, its workgroup's."""
    x, y, z = (wave.state(f"group.cluster_{axis}") for axis in "xyz")
    wave.set_scalar(TTMP + 9, x)
    has_y, has_z = (wave.kernel.descriptor[f"system_sgpr_workgroup_id_{axis}"] for axis in "yz")
    if has_y or has_z:
        wave.set_scalar(TTMP + 7, y | z << 16 if has_z else y)
    grid_yz_valid = 1 << 30 if has_y or has_z else 0
    wave.set_scalar(TTMP + 8, wave.state("index") << 25 | grid_yz_valid)
    if wave.target.has("clusters"):
        inner = [wave.state(f"group.inner_{axis}") for axis in "xyz"]
        shape = [wave.state(f"dispatch.cluster_{axis}") - 1 for axis in "xyz"]
        fields = [*inner, *shape, wave.state("cluster.group_count") - 1]
        wave.set_scalar(TTMP + 6, sum((value << 4 * n for n, value in enumerate(fields)), constant(0, U32)))
