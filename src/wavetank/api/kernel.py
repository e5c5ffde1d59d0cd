"""A kernel that can be launched, and the dispatch that results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from wavetank import devices, objects, sanitizers
from wavetank.api import arguments
from wavetank.api.parameters import Parameter, Takes, from_signature, parameters, with_usage
from wavetank.api.schedules import compare
from wavetank.api.stream_errors import show_errors
from wavetank.api.streams import Stream
from wavetank.devices import Shape, Size
from wavetank.devices.shapes import byte_count
from wavetank.findings import Finding, InputError, KernelError
from wavetank.findings.shared_rules import KERNARG_OVERRUN
from wavetank.jit.instrumentation import Instrumentation
from wavetank.jit.program import Program
from wavetank.machine import abi, bounds, jostling, services
from wavetank.machine.cluster import ClusterState
from wavetank.machine.geometry import Geometry, Layout
from wavetank.machine.job import Arguments, Job, Plan
from wavetank.machine.loader import Executable
from wavetank.machine.safepoints import guarded
from wavetank.rounding import round_up
from wavetank.sanitizers import kernargs

if TYPE_CHECKING:
    from wavetank.api.device import Device

_LARGEST_KERNARG = 1 << 24


class Dispatch:
    """One launch. On a stream, its figures are final once the stream has been synchronised."""

    def __init__(self, job: Job) -> None:
        self._outcome = job.outcome
        self.block: Shape = job.plan.geometry.block

    @property
    def instructions(self) -> int:
        """Wave instructions run."""
        return self._outcome.instructions

    @property
    def findings(self) -> list[Finding]:
        """Warnings and notes. Errors are raised instead."""
        return self._outcome.findings

    @property
    def approximate(self) -> frozenset[str]:
        """The operations that it ran whose results may differ from hardware's."""
        return frozenset(self._outcome.approximate)

    @property
    def output(self) -> str:
        """What it printed, to either stream."""
        return self._outcome.text

    def __repr__(self) -> str:
        return f"<Dispatch of {self.instructions:,} instructions>"


class Kernel:
    def __init__(self, device: "Device", executable: Executable, kernel: objects.Kernel) -> None:
        self.name = kernel.name
        self.info = kernel
        self._device = device
        self._executable = executable
        self._checks = device.checks if device._checked(kernel.name) else "bounds"
        self._spare: list[ClusterState] = []
        self._program = cache(self._make_program)
        self._plan = lru_cache(maxsize=64)(self._make_plan)

    def __repr__(self) -> str:
        return f"<Kernel {self.name} on {self._device.model}>"

    @cached_property
    def parameters(self) -> list[Parameter]:
        return parameters(self.info)

    def with_signature(self, signature: str) -> "Kernel":
        """This kernel with its arguments laid out as in "f32, ptr, ptr, i32", for when metadata has none."""
        kernel = Kernel(self._device, self._executable, self.info)
        kernel.parameters = from_signature(signature)
        return kernel

    @cached_property
    def _used_parameters(self) -> list[Parameter]:
        return with_usage(self.parameters, self._executable.code, self.info)

    @cached_property
    def _takes_lds(self) -> bool:
        return any(parameter.takes is Takes.LDS for parameter in self.parameters)

    def _make_program(self, finds_wraps: bool, jostled: bool, stops: tuple[Finding, ...] = ()) -> Program:
        if (size := abi.kernarg_size(self.info)) > _LARGEST_KERNARG:
            raise InputError(
                f"{self.name} states {size:,} bytes of arguments; the limit is {_LARGEST_KERNARG:,}"
            )
        self._refuse_if_faulty()
        prepared = self._prepared
        instrumentation = Instrumentation(
            kernargs.hooks(stops) + prepared.hooks + [jostling.pause_at_waits] * jostled, prepared.slots
        )
        if sanitizer := self._device._sanitizer:
            code = self._executable.code
            instrumentation = sanitizer.instrument(code, self.info, instrumentation, finds_wraps=finds_wraps)
        strict = self._checks != "bounds"
        return self._executable.program(self.info, instrumentation, self._device.policy, strict=strict)

    def _refuse_if_faulty(self) -> None:
        if refusals := self._prepared.refusals:
            raise KernelError(refusals)

    @cached_property
    def _audit(self) -> kernargs.Audit:
        return kernargs.Audit(self._executable.code, self.info)

    @cached_property
    def _prepared(self) -> sanitizers.Prepared:
        code, defined = self._executable.code, self._executable.externals
        device, file = self._device, self._executable.file
        return sanitizers.prepare(code, self.info, self._checks, device.model, defined, device.policy, file)

    @guarded
    def __call__(
        self,
        grid: Size,
        block: Size,
        args: Sequence[Any] | bytes = (),
        *,
        shared_mem: int = 0,
        cluster: Size | None = None,
        stream: Stream | None = None,
        global_size: Size | None = None,
        cooperative: bool = False,
        clamp: bool = False,
        schedules: int | None = None,
    ) -> Dispatch:
        """Launches `grid` workgroups of `block` work-items. docs/running.md describes the options."""
        device = self._device
        if stream is not None and not (isinstance(stream, Stream) and stream._scheduler is device._scheduler):
            raise InputError("stream must come from the stream() of the Device that loaded the kernel")
        shared_mem = byte_count(shared_mem, "shared_mem")
        raw = isinstance(args, bytes | bytearray | memoryview)
        if not raw:
            self._count(args)
            if self._takes_lds:
                args, end = arguments.lds_offsets(self.parameters, args, self.info.lds_size + shared_mem)
                shared_mem = end - self.info.lds_size
        launch = (
            devices.shape(grid, "grid"),
            devices.shape(block, "block"),
            shared_mem,
            None if cluster is None else devices.shape(cluster, "cluster"),
            None if global_size is None else devices.shape(global_size, "global_size"),
            bool(cooperative),
            bool(clamp),
        )
        plan = self._plan(*launch, device.seed)
        packed = (
            self._raw(bytearray(args))
            if raw
            else arguments.pack(self._used_parameters, args, plan.hidden, device._memory)
        )
        large = bool(device._sanitizer and device._sanitizer.has_large(packed.mappings))
        if schedules is not None:
            return self._compare_schedules(
                schedules, lambda seed: self._plan(*launch, seed, large), packed, stream
            )
        return Dispatch(
            self._launch(self._plan(*launch, device.seed, large) if large else plan, packed, stream)
        )

    def _launch(self, plan: Plan, packed: Arguments, stream: Stream | None) -> Job:
        device = self._device
        job = Job(plan, packed, device._memory, device._dispatches)
        device._dispatches += 1
        if stream is None:
            try:
                device._scheduler.run(device._line, job)
            except KernelError:
                raise
            except BaseException:
                show_errors(job)
                raise
        else:
            device._errors.expect(job, stream._line)
            device._scheduler.submit(stream._line, job, background=True)
        return job

    def _compare_schedules(
        self, count: int, plan: Callable[[int], Plan], packed: Arguments, stream: Stream | None
    ) -> Dispatch:
        device = self._device
        if stream is not None or not hasattr(count, "__index__") or count < 1:
            raise InputError("schedules must be a whole number of at least 1, in a launch with no stream")
        device.synchronize()
        device._scheduler.threads = 1  # or a seed would not replay its schedule
        try:
            seeds, mappings = (
                range(device.seed, device.seed + count),
                [*packed.mappings, *device._memory.table.mappings],
            )
            return Dispatch(compare(lambda seed: self._launch(plan(seed), packed, None), seeds, mappings))
        finally:
            device._scheduler.threads = device.threads

    def _count(self, args: Any) -> None:
        if not isinstance(args, list | tuple):
            raise InputError(f"args must be a list of arguments, or bytes, not a {type(args).__name__}")
        if len(args) != len(self.parameters):
            self._refuse_if_faulty()  # no arguments would help such a file
            wanted = ", ".join(parameter.type_name or parameter.takes.value for parameter in self.parameters)
            message = f"{self.name} takes {len(self.parameters)} arguments{f' ({wanted})' * bool(wanted)}"
            unknown = (
                "; its metadata lists none, so give their types with --signature or with_signature(), "
                "or pass the kernarg block as bytes"
            ) * (not self.info.arguments)
            raise InputError(f"{message}, but got {len(args)}{unknown}")

    def _raw(self, block: bytearray) -> Arguments:
        cut = next((p for p in self.parameters if p.offset + p.size > len(block)), None)
        if cut and self._checks != "bounds":
            finding = KERNARG_OVERRUN.finding(
                f"the kernarg block has {len(block)} bytes, but {cut.name} is at offsets {cut.offset} to "
                f"{cut.offset + cut.size - 1}",
                "lay the block out at the offsets that `wavetank info` lists, which need not be a C struct's",
                file=self._executable.file,
                target=self.info.target.id,
                kernel=self.name,
            )
            raise KernelError([finding])
        hidden = any(argument.offset + argument.size > len(block) for argument in self.info.arguments)
        return Arguments(block, [], [], complete=not hidden, as_written=True)

    def _make_plan(
        self,
        grid: Shape,
        block: Shape,
        shared_mem: int,
        cluster: Shape | None,
        global_size: Shape | None,
        cooperative: bool,
        clamp: bool,
        seed: int,
        finds_wraps: bool = False,
        segments: tuple[int, int] | None = None,  # all of the LDS and stack, in place of what the kernel asks
        stops: tuple[Finding, ...] = (),  # each fails a wave that reaches its address
    ) -> Plan:
        device, program = self._device, self._program(finds_wraps, seed != 0, stops)
        model, resources = device.model, devices.Resources.of(self.info)
        if segments:
            fixed = min(segments[0], resources.lds)
            resources = replace(resources, lds=fixed, scratch=segments[1], dynamic_stack=False)
            shared_mem = segments[0] - fixed
        warnings: list[Finding] = []
        if clamp:
            block, warnings = devices.clamp(model, resources, block, shared_mem)
        if refused := devices.refusals(
            model, resources, grid, block, shared_mem, cluster, cooperative=cooperative
        ):
            raise KernelError(refused)
        size = grid[0] * block[0], grid[1] * block[1], grid[2] * block[2]
        if global_size and not all(0 <= a - b < c for a, b, c in zip(size, global_size, block, strict=True)):
            raise InputError(
                f"a global_size of {global_size} does not end in the last workgroup of the grid {grid}"
            )
        fit = devices.occupancy(model, resources, block, shared_mem)
        cluster = cluster or resources.required_cluster
        lds, scratch = resources.lds + shared_mem, round_up(devices.scratch_per_item(model, resources), 4)
        if not program.strict:  # hardware checks only against what it allocated
            lds = round_up(lds, model.lds_granule)
            scratch = round_up(scratch * resources.wave_size, model.scratch_granule) // resources.wave_size
        layout = Layout(cluster or (1, 1, 1), fit.waves_per_group, lds, scratch)
        geometry = Geometry(global_size or size, fit, layout, clustered=layout.cluster != (1, 1, 1))
        return Plan(
            self._executable,
            program,
            geometry,
            device.policy.review(warnings) + self._prepared.findings,
            device._queue,
            seed,
            device.threads,
            self._spare,
            services.slots_of(self.info, cooperative),
            bounds.halting(device.policy, self._executable.code, program),
        )
