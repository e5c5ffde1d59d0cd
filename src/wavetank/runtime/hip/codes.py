"""hipError_t, with each status's name and description."""

import re
from enum import IntEnum

from wavetank.runtime.declarations import c_name, spelled
from wavetank.runtime.table import Status


@spelled("hipError{}", Success="hipSuccess")
class Code(IntEnum):
    """We never return some of these, but a program may ask for their names."""

    Success = 0
    InvalidValue = 1
    OutOfMemory = 2
    NotInitialized = 3
    Deinitialized = 4
    ProfilerDisabled = 5
    ProfilerNotInitialized = 6
    ProfilerAlreadyStarted = 7
    ProfilerAlreadyStopped = 8
    InvalidConfiguration = 9
    InvalidPitchValue = 12
    InvalidSymbol = 13
    InvalidDevicePointer = 17
    InvalidMemcpyDirection = 21
    InsufficientDriver = 35
    MissingConfiguration = 52
    PriorLaunchFailure = 53
    InvalidDeviceFunction = 98
    NoDevice = 100
    InvalidDevice = 101
    InvalidImage = 200
    InvalidContext = 201
    ContextAlreadyCurrent = 202
    MapFailed = 205
    UnmapFailed = 206
    ArrayIsMapped = 207
    AlreadyMapped = 208
    NoBinaryForGpu = 209
    AlreadyAcquired = 210
    NotMapped = 211
    NotMappedAsArray = 212
    NotMappedAsPointer = 213
    ECCNotCorrectable = 214
    UnsupportedLimit = 215
    ContextAlreadyInUse = 216
    PeerAccessUnsupported = 217
    InvalidKernelFile = 218
    InvalidGraphicsContext = 219
    InvalidSource = 300
    FileNotFound = 301
    SharedObjectSymbolNotFound = 302
    SharedObjectInitFailed = 303
    OperatingSystem = 304
    InvalidHandle = 400
    IllegalState = 401
    NotFound = 500
    NotReady = 600
    IllegalAddress = 700
    LaunchOutOfResources = 701
    LaunchTimeOut = 702
    PeerAccessAlreadyEnabled = 704
    PeerAccessNotEnabled = 705
    SetOnActiveProcess = 708
    ContextIsDestroyed = 709
    Assert = 710
    HostMemoryAlreadyRegistered = 712
    HostMemoryNotRegistered = 713
    LaunchFailure = 719
    CooperativeLaunchTooLarge = 720
    NotSupported = 801
    StreamCaptureUnsupported = 900
    StreamCaptureInvalidated = 901
    StreamCaptureMerge = 902
    StreamCaptureUnmatched = 903
    StreamCaptureUnjoined = 904
    StreamCaptureIsolation = 905
    StreamCaptureImplicit = 906
    CapturedEvent = 907
    StreamCaptureWrongThread = 908
    GraphExecUpdateFailure = 910
    InvalidChannelDescriptor = 911
    InvalidTexture = 912
    Unknown = 999
    RuntimeMemory = 1052
    RuntimeOther = 1053


NAMES = {code.value: c_name(code) for code in Code}

# Programs and their tests compare these. The rest are spelt from their names.
_TEXTS = {
    Code.Success: "no error",
    Code.InvalidValue: "invalid argument",
    Code.InvalidConfiguration: "invalid configuration argument",
    Code.InvalidSymbol: "invalid device symbol",
    Code.NoDevice: "no ROCm-capable device is detected",
    Code.InvalidDevice: "invalid device ordinal",
    Code.InvalidHandle: "invalid resource handle",
    Code.NotFound: "named symbol not found",
    Code.NotReady: "device not ready",
    Code.IllegalAddress: "an illegal memory access was encountered",
    Code.Assert: "device-side assert triggered",
    Code.LaunchFailure: "unspecified launch failure",
    Code.NotSupported: "operation not supported",
    Code.Unknown: "unknown error",
    Code.InvalidPitchValue: "invalid pitch argument",
    Code.InvalidMemcpyDirection: "invalid copy direction for memcpy",
    Code.InvalidImage: "device kernel image is invalid",
    Code.InvalidContext: "invalid device context",
    Code.NoBinaryForGpu: "no kernel image is available for execution on the device",
    Code.LaunchOutOfResources: "too many resources requested for launch",
    Code.LaunchTimeOut: "the launch timed out and was terminated",
    Code.PeerAccessAlreadyEnabled: "peer access is already enabled",
    Code.PeerAccessNotEnabled: "peer access has not been enabled",
    Code.CooperativeLaunchTooLarge: "too many blocks in cooperative launch",
    Code.StreamCaptureUnsupported: "operation not permitted when stream is capturing",
    Code.StreamCaptureInvalidated: "operation failed due to a previous error during capture",
}


def text(number: int) -> str:
    code = Code(number) if number in NAMES else Code.Unknown
    if code in _TEXTS:
        return _TEXTS[code]
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", code.name).lower()


def require(condition: object, code: Code = Code.InvalidValue, reason: str = "") -> None:
    """Otherwise the call returns `code`."""
    if not condition:
        raise Status(code, reason)
