"""The ways in which a launch is refused."""

from wavetank.findings import Example, Rule, statuses
from wavetank.rules.common import ONE_WAVE

# Sizes.

LAUNCH_BLOCK_INVALID = Rule(
    id="launch-block-invalid",
    severity="error",
    summary="No kernel can launch with this workgroup size",
    explanation="Each dimension of a workgroup is at least 1, and their product is at most 1,024.",
    hardware="HIP returns hipErrorInvalidConfiguration, or the queue aborts",
    statuses=(statuses.INVALID_CONFIGURATION.name,),
    faulty=Example(run="k(1, (64, 32), [None])"),
    sound=Example(run="k(1, (32, 32), [None])"),
)
LAUNCH_BLOCK_OVER_BOUND = Rule(
    id="launch-block-over-bound",
    severity="error",
    summary="The workgroup is larger than the kernel was compiled for",
    explanation="The compiler relies on .max_flat_workgroup_size: it budgets registers by it, narrows "
    "work-item ids, and drops barriers if it is one wave. It comes from __launch_bounds__, and is otherwise "
    "1,024 for HIP and 256 for OpenCL.",
    hardware="HIP returns hipErrorLaunchFailure; through HSA the kernel runs and may compute wrong results",
    statuses=(statuses.LAUNCH_FAILURE.name,),
    faulty=Example(run="k(1, 512, [None])", metadata={".max_flat_workgroup_size": "256"}),
    sound=Example(run="k(1, 256, [None])", metadata={".max_flat_workgroup_size": "256"}),
)
LAUNCH_BLOCK_NOT_REQUIRED_SIZE = Rule(
    id="launch-block-not-required-size",
    severity="error",
    summary="The workgroup differs from the size that the kernel requires",
    explanation="With reqd_work_group_size the compiler replaces the workgroup's size by constants, so any "
    "other size, even one with the same number of work-items, gives wrong indices.",
    hardware="OpenCL returns CL_INVALID_WORK_GROUP_SIZE; through HSA the kernel computes wrong indices",
    statuses=(statuses.INVALID_WORK_GROUP_SIZE.name,),
    faulty=Example(run="k(1, 256, [None])", metadata={".reqd_workgroup_size": "[16, 16, 1]"}),
    sound=Example(run="k(1, (16, 16), [None])", metadata={".reqd_workgroup_size": "[16, 16, 1]"}),
)
LAUNCH_BLOCK_CLAMPED = Rule(
    id="launch-block-clamped",
    severity="warning",
    summary="The workgroup was reduced to the largest size that fits",
    explanation="The launch opted in to clamping. The number of workgroups is unchanged, so the kernel runs "
    "fewer work-items, and is right only if it divides its work by the workgroup size that it reads at run "
    "time.",
    faulty=Example(run="k(1, 512, [None], clamp=True)", metadata={".max_flat_workgroup_size": "256"}),
    sound=Example(run="k(1, 256, [None], clamp=True)", metadata={".max_flat_workgroup_size": "256"}),
)
LAUNCH_GRID_INVALID = Rule(
    id="launch-grid-invalid",
    severity="error",
    summary="The grid is empty, or too large to number",
    explanation="A dispatch packet counts each dimension's work-items in 32 bits. From gfx12 a wave gets "
    "its workgroup's y and z ids in 16 bits each.",
    hardware="HIP refuses the launch, or the sizes wrap and part of the grid never runs",
    faulty=Example(run="k(0, 64, [None])"),
    sound=Example(run=ONE_WAVE),
)
LAUNCH_CLUSTER_INVALID = Rule(
    id="launch-cluster-invalid",
    severity="error",
    summary="The workgroups cannot be formed into these clusters",
    explanation="Clusters need gfx1250. They have at most 16 workgroups, each on its own unit of one shader "
    "engine. All are the same size, so they must divide the grid, and must match the kernel's cluster_dims.",
    faulty=Example(target="gfx1250", run="k(3, 32, [None], cluster=2)"),
    sound=Example(target="gfx1250", run="k(4, 32, [None], cluster=2)"),
)

# Resources.

LAUNCH_REGISTERS_EXCEEDED = Rule(
    id="launch-registers-exceeded",
    severity="error",
    summary="A workgroup's waves need more registers than one compute unit has",
    explanation="All waves of a workgroup run at once on one compute unit, or one WGP, and each takes its "
    "registers from a SIMD's file. A kernel with many registers therefore cannot launch in large "
    "workgroups, whatever its metadata allows. Launch fewer work-items, or tell the compiler the real size "
    "with __launch_bounds__ so that it keeps within the budget.",
    hardware="the queue aborts with HSA_STATUS_ERROR_INVALID_ISA; newer runtimes say "
    "HSA_STATUS_ERROR_OUT_OF_REGISTERS or HSA_STATUS_ERROR_INVALID_DISPATCH_PARAMETERS",
    statuses=(
        statuses.INVALID_ISA.name,
        statuses.OUT_OF_REGISTERS.name,
        statuses.INVALID_DISPATCH_PARAMETERS.name,
    ),
    faulty=Example(directives={"next_free_vgpr": 132}),
    sound=Example(directives={"next_free_vgpr": 132}, metadata={".max_flat_workgroup_size": "768"}),
)
LAUNCH_LDS_EXCEEDED = Rule(
    id="launch-lds-exceeded",
    severity="error",
    summary="A workgroup needs more LDS than the device allows",
    explanation="A workgroup's LDS is what the kernel declares plus what the launch adds. The limit is 64 "
    "KiB, except on gfx950 (160 KiB) and gfx1250 (320 KiB).",
    hardware="HIP refuses the launch, or the queue aborts with HSA_STATUS_ERROR_INVALID_ALLOCATION",
    statuses=(statuses.INVALID_ALLOCATION.name,),
    faulty=Example(lds=65540),
    sound=Example(lds=65536),
)
LAUNCH_SCRATCH_EXCEEDED = Rule(
    id="launch-scratch-exceeded",
    severity="error",
    summary="A wave needs more scratch than the device can address",
    explanation="The register that holds a wave's scratch size has only so many bits. Up to gfx10 it allows "
    "just under 128 KiB for each work-item of a wave64.",
    hardware="the queue aborts with HSA_STATUS_ERROR_OUT_OF_RESOURCES",
    statuses=(statuses.OUT_OF_RESOURCES.name,),
    faulty=Example(scratch=131072),
    sound=Example(scratch=65536),
)
LAUNCH_BARRIERS_EXCEEDED = Rule(
    id="launch-barriers-exceeded",
    severity="error",
    summary="A workgroup needs more named barriers than the device has",
    explanation="Named barriers come from a pool in each compute unit, in blocks of four.",
)
LAUNCH_COOPERATIVE_TOO_LARGE = Rule(
    id="launch-cooperative-too-large",
    severity="error",
    summary="A cooperative launch has more workgroups than the device holds at once",
    explanation="The workgroups of a cooperative launch may wait for each other, so all must be resident.",
    hardware="HIP returns hipErrorCooperativeLaunchTooLarge",
    statuses=(statuses.COOPERATIVE_TOO_LARGE.name,),
    faulty=Example(run="k(1000, 1024, [None], cooperative=True)"),
    sound=Example(run="k(10, 1024, [None], cooperative=True)"),
)

# Calls to the runtimes.

LAUNCH_PACKET_INVALID = Rule(
    id="launch-packet-invalid",
    severity="error",
    summary="A packet in an HSA queue is malformed",
    explanation="Its type is unknown, a dispatch has no dimensions or an empty one, its kernel object is not "
    "that of a loaded kernel, its kernarg block is not in memory that the device can reach, or it names a "
    "signal that does not exist.",
    hardware="the queue stops with an error, or a memory access fault",
    statuses=statuses.PAGE_FAULTS,
)
LAUNCH_REFUSED = Rule(
    id="launch-refused",
    severity="error",
    summary="HIP refuses a launch, and the program never looks at the status",
    explanation="The kernel did not run, because its function, stream or arguments are not valid. "
    "`<<<...>>>` returns nothing, so only `hipGetLastError` reports the failure.",
    hardware="the program goes on without the kernel's results",
)
