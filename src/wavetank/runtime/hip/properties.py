"""A device's properties, in the two layouts of hipDeviceProp_t and by hipDeviceAttribute_t."""

import struct
from typing import Any

from wavetank.devices import PRODUCTS, Model
from wavetank.runtime.hip import environment
from wavetank.runtime.hip.state import Runtime

# Fields are ints unless a code for the struct module follows. A field that `properties` lacks is zero.
_SINCE_6 = """
name:256s uuid:16s luid:12x totalGlobalMem:Q sharedMemPerBlock:Q regsPerBlock warpSize memPitch:Q
maxThreadsPerBlock maxThreadsDim:3i maxGridSize:3i clockRate totalConstMem:Q major minor textureAlignment:Q
texturePitchAlignment:Q deviceOverlap multiProcessorCount kernelExecTimeoutEnabled integrated
canMapHostMemory computeMode textures:104x surfaces:56x surfaceAlignment:Q concurrentKernels ECCEnabled
pciBusID pciDeviceID pciDomainID tccDriver asyncEngineCount unifiedAddressing memoryClockRate memoryBusWidth
l2CacheSize persistingL2CacheMaxSize maxThreadsPerMultiProcessor streamPrioritiesSupported
globalL1CacheSupported localL1CacheSupported sharedMemPerMultiprocessor:Q regsPerMultiprocessor
managedMemory isMultiGpuBoard multiGpuBoardGroupID hostNativeAtomicSupported
singleToDoublePrecisionPerfRatio pageableMemoryAccess concurrentManagedAccess computePreemptionSupported
canUseHostPointerForRegisteredMem cooperativeLaunch cooperativeMultiDeviceLaunch sharedMemPerBlockOptin:Q
pageableMemoryAccessUsesHostPageTables directManagedMemAccessFromHost maxBlocksPerMultiProcessor
accessPolicyMaxWindowSize reservedSharedMemPerBlock:Q hostRegisterSupported sparseHipArraySupported
hostRegisterReadOnlySupported timelineSemaphoreInteropSupported memoryPoolsSupported interop:20x
ipcEventSupported clusterLaunch unifiedFunctionPointers reserved:380x gcnArchName:256s
maxSharedMemoryPerMultiProcessor:Q clockInstructionRate arch hdpMemFlushCntl:Q hdpRegFlushCntl:Q
unmatched:16x isLargeBar asicRevision
"""
_BEFORE_6 = """
name:256s totalGlobalMem:Q sharedMemPerBlock:Q regsPerBlock warpSize maxThreadsPerBlock maxThreadsDim:3i
maxGridSize:3i clockRate memoryClockRate memoryBusWidth totalConstMem:Q major minor multiProcessorCount
l2CacheSize maxThreadsPerMultiProcessor computeMode clockInstructionRate arch concurrentKernels pciDomainID
pciBusID pciDeviceID maxSharedMemoryPerMultiProcessor:Q isMultiGpuBoard canMapHostMemory gcnArch
gcnArchName:256s integrated cooperativeLaunch cooperativeMultiDeviceLaunch textures:28x hdpMemFlushCntl:Q
hdpRegFlushCntl:Q memPitch:Q textureAlignment:Q texturePitchAlignment:Q kernelExecTimeoutEnabled ECCEnabled
tccDriver unmatched:16x isLargeBar asicRevision managedMemory directManagedMemAccessFromHost
concurrentManagedAccess pageableMemoryAccess pageableMemoryAccessUsesHostPageTables
"""
# Each run of attributes starts at the number before it. A dash is one that is always zero.
_ATTRIBUTES = """
0 ECCEnabled - asyncEngineCount canMapHostMemory canUseHostPointerForRegisteredMem clockRate computeMode -
concurrentKernels concurrentManagedAccess cooperativeLaunch - deviceOverlap directManagedMemAccessFromHost
globalL1CacheSupported hostNativeAtomicSupported integrated - - l2CacheSize localL1CacheSupported - - major
managedMemory maxBlocksPerMultiProcessor maxThreadsDim maxThreadsDim maxThreadsDim gridX gridY gridZ 55
maxThreadsDim maxThreadsPerBlock maxThreadsPerMultiProcessor memPitch memoryBusWidth memoryClockRate minor -
multiProcessorCount 67 pciBusID 71 regsPerBlock regsPerMultiprocessor - sharedMemPerBlock
sharedMemPerBlockOptin sharedMemPerMultiprocessor - streamPrioritiesSupported surfaceAlignment -
textureAlignment texturePitchAlignment totalConstMem totalGlobalMem unifiedAddressing - warpSize
memoryPoolsSupported virtualMemory hostRegisterSupported - 10000 clockInstructionRate -
maxSharedMemoryPerMultiProcessor gcnArch 10011 isLargeBar asicRevision streamWaitValue - multiProcessorCount
fineGrain wallClockRate dies vgprs -
"""
_KNOWN = (range(92), range(10000, 10021))
_SUPPORTED = """
deviceOverlap canMapHostMemory concurrentKernels unifiedAddressing streamPrioritiesSupported
globalL1CacheSupported localL1CacheSupported managedMemory hostNativeAtomicSupported concurrentManagedAccess
canUseHostPointerForRegisteredMem cooperativeLaunch directManagedMemAccessFromHost hostRegisterSupported
hostRegisterReadOnlySupported memoryPoolsSupported isLargeBar virtualMemory streamWaitValue fineGrain
"""
_LARGEST_INT = (1 << 31) - 1
_ARCH = (
    0b0_1001_0111_1111_1111  # hipDeviceArch_t: all but funnel shifts, extended barriers, surfaces, nesting
)


def multiprocessors(model: Model) -> int:
    """HIP counts workgroup processors where there are any."""
    return model.units // model.units_per_wgp


def version(model: Model) -> tuple[int, int]:
    digits = model.target.name.removeprefix("gfx")
    return int(digits[:-2]), int(digits[-2], 16)


def properties(runtime: Runtime, ordinal: int) -> dict[str, Any]:
    """Clocks, the bus and the cache are not modelled, so they have nominal figures."""
    model = runtime.context(ordinal).device.model
    span, wave = model.units_per_wgp, min(model.target.wave_sizes)
    major, minor = version(model)
    slots = span * model.simds * model.wave_slots
    return dict.fromkeys(_SUPPORTED.split(), 1) | {
        "name": f"wavetank {model.name}".encode(),
        "uuid": environment.uuid(runtime.visible[ordinal]).encode(),
        "gcnArchName": model.target.id.encode(),
        "gcnArch": 100 * major + 10 * minor + int(model.target.name[-1], 16),
        "major": major,
        "minor": minor,
        "arch": _ARCH,
        "pciBusID": runtime.visible[ordinal] + 1,
        "totalGlobalMem": runtime.session.settings.capacity,
        "totalConstMem": _LARGEST_INT,
        "memPitch": _LARGEST_INT,
        "sharedMemPerBlock": model.max_lds,
        "sharedMemPerBlockOptin": model.max_lds,
        "sharedMemPerMultiprocessor": span * model.lds,
        "maxSharedMemoryPerMultiProcessor": span * model.lds,
        "regsPerBlock": span * model.simds * model.vgprs * 64,
        "regsPerMultiprocessor": span * model.simds * model.vgprs * 64,
        "vgprs": 256,
        "warpSize": wave,
        "maxThreadsPerBlock": model.max_block,
        "maxThreadsDim": [model.max_block] * 3,
        "maxGridSize": [_LARGEST_INT, 1 << 16, 1 << 16],
        "gridX": _LARGEST_INT,
        "gridY": 1 << 16,
        "gridZ": 1 << 16,
        "multiProcessorCount": multiprocessors(model),
        "maxThreadsPerMultiProcessor": slots * wave,
        "maxBlocksPerMultiProcessor": slots,
        "clusterLaunch": model.max_cluster > 1,
        "dies": PRODUCTS[model.name].dies if model.name in PRODUCTS else 1,
        "asyncEngineCount": 2,
        "textureAlignment": 256,
        "texturePitchAlignment": 256,
        "surfaceAlignment": 256,
        "clockRate": 2_000_000,
        "clockInstructionRate": 1_000_000,
        "wallClockRate": 100_000,
        "memoryClockRate": 1_000_000,
        "memoryBusWidth": 4096,
        "l2CacheSize": 4 << 20,
    }


def packed(values: dict[str, Any], *, before_6: bool) -> bytes:
    layout, fields = "", []
    for word in (_BEFORE_6 if before_6 else _SINCE_6).split():
        name, _, code = word.partition(":")
        layout += code or "i"
        if not code.endswith("x"):
            value = values.get(name, 0)
            fields += value if isinstance(value, list) else [value]
    return struct.pack(layout, *fields)


def attribute(values: dict[str, Any], wanted: int) -> int | None:
    number, value = 0, 0
    for word in _ATTRIBUTES.split():
        if word.isdecimal():
            number = int(word)
            continue
        if number == wanted:
            value = values.get(word, 0)
        number += 1
    if not any(wanted in known for known in _KNOWN):
        return None
    return min(value[0] if isinstance(value, list) else value, _LARGEST_INT)
