"""A Device, behind the interface that Triton asks of a GPU's driver."""

import time
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from triton.backends.amd.driver import ty_to_cpp
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.runtime import driver as drivers

from wavetank.api.device import Device
from wavetank.api.kernel import Dispatch, Kernel
from wavetank.devices import Model
from wavetank.triton.autotuning import Mode
from wavetank.triton.launcher import Binary, Launcher, current

# Triton keeps compiled kernels by device number, so each model gets its own, past those of real GPUs.
_FIRST_NUMBER = 1000
_NUMBERS: dict[Model, int] = {}


class Event:
    """What `triton.testing.do_bench` times with. It measures the emulator, not a GPU."""

    def __init__(self, enable_timing: bool = False) -> None:
        self.time = 0.0

    def record(self) -> None:
        self.time = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        return 1000 * (end.time - self.time)


class Driver(DriverBase):  # type: ignore[misc]
    launcher_cls = Launcher
    Event = Event

    def __init__(self, device: Device, autotune: Mode) -> None:
        self.device = device
        self.autotune = autotune
        self.last_dispatch: Dispatch | None = None
        self._kernels: WeakKeyDictionary[Binary, Kernel] = WeakKeyDictionary()
        self.tunings: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()
        self._number = _NUMBERS.setdefault(device.model, _FIRST_NUMBER + len(_NUMBERS))
        self.replaced: Any = None

    def activate(self) -> "Driver":
        self.replaced = current()
        drivers.set_active(self)
        return self

    def deactivate(self) -> None:
        """Brings back the driver that was active before this one, if this one is still in use."""
        driver = active()
        while isinstance(driver, Driver) and driver is not self:
            driver = driver.replaced
        if driver is self:
            drivers.set_active(self.replaced)

    def kernel_of(self, binary: Binary) -> Kernel:
        """The binary on this driver's device, where it is loaded once."""
        if binary not in self._kernels:
            self._kernels[binary] = binary.load(self.device)
        return self._kernels[binary]

    def __enter__(self) -> "Driver":
        return self

    def __exit__(self, *_: object) -> None:
        self.deactivate()

    # The rest is what Triton calls.

    @classmethod
    def is_active(cls) -> bool:
        return active() is not None

    @property
    def utils(self) -> "Driver":
        return self

    def get_device_interface(self) -> "Driver":
        return self

    def map_python_to_cpp_type(self, ty: str) -> str:
        return str(ty_to_cpp(ty))

    def get_current_target(self) -> Any:
        target = self.device.target
        return GPUTarget("hip", target.name, target.default_wave_size)

    def get_current_device(self) -> int:
        return self._number

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_device_properties(self, device: object = None) -> dict[str, Any]:
        model = self.device.model
        target = self.device.target
        together = model.units_per_wgp  # HIP counts a WGP as one multiprocessor
        return {
            "arch": target.id,
            "warpSize": target.default_wave_size,
            "max_shared_mem": model.max_lds,
            "max_num_regs": model.vgprs * 64 * model.simds * together,
            "multiprocessor_count": model.units // together,
            "max_threads_per_sm": model.wave_slots * target.default_wave_size * model.simds * together,
            "cooperativeLaunch": 1,
        }

    def load_binary(self, name: str, code: bytes, shared: int, device: int) -> tuple[Any, ...]:
        """Gives the module, the function, its registers, its spilled dwords and its largest workgroup."""
        binary = Binary(name, code)
        kernel = self.kernel_of(binary).info
        return (
            binary,
            binary,
            kernel.total_vgprs,
            kernel.scratch_size // 4,
            self.device.model.max_block,
        )

    def synchronize(self) -> None:
        self.device.synchronize()

    def get_benchmarker(self) -> Callable[..., Any]:
        return self.cost

    def cost(
        self, launch: Callable[[], object], *, quantiles: Sequence[float] | None = None, **_: object
    ) -> Any:
        """Millions of wave instructions, from one run: unlike a time on the host, that is repeatable."""
        self.last_dispatch = None
        launch()
        cost = getattr(self.last_dispatch, "instructions", 0) / 1e6
        return [cost] * len(quantiles) if quantiles else cost

    def get_empty_cache_for_benchmark(self) -> None:
        """There is no cache to empty."""

    def clear_cache(self, cache: None) -> None:
        """Likewise."""


def active() -> Driver | None:
    driver = current()
    return driver if isinstance(driver, Driver) else None
