"""hipError_t."""

import re
from enum import IntEnum

from wavetank.runtime.table import Status


class Code(IntEnum):
    InvalidValue = 1
    OutOfMemory = 2
    InvalidConfiguration = 9
    InvalidPitchValue = 12
    InvalidSymbol = 13
    InvalidDevicePointer = 17
    InvalidMemcpyDirection = 21
    InvalidDeviceFunction = 98
    NoDevice = 100
    InvalidDevice = 101
    InvalidImage = 200
    InvalidContext = 201
    NoBinaryForGpu = 209
    UnsupportedLimit = 215
    FileNotFound = 301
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
    Unknown = 999


# We never return these, but a program may ask for their names.
_OTHERS = """
3 NotInitialized 4 Deinitialized 5 ProfilerDisabled 6 ProfilerNotInitialized 7 ProfilerAlreadyStarted 8
ProfilerAlreadyStopped 35 InsufficientDriver 52 MissingConfiguration 53 PriorLaunchFailure 202
ContextAlreadyCurrent 205 MapFailed 206 UnmapFailed 207 ArrayIsMapped 208 AlreadyMapped 210 AlreadyAcquired
211 NotMapped 212 NotMappedAsArray 213 NotMappedAsPointer 214 ECCNotCorrectable 216 ContextAlreadyInUse 217
PeerAccessUnsupported 218 InvalidKernelFile 219 InvalidGraphicsContext 300 InvalidSource 302
SharedObjectSymbolNotFound 303 SharedObjectInitFailed 708 SetOnActiveProcess 911
InvalidChannelDescriptor 912 InvalidTexture 1052 RuntimeMemory 1053 RuntimeOther
"""
NAMES = {0: "hipSuccess"} | {code.value: f"hipError{code.name}" for code in Code}
NAMES |= {int(number): f"hipError{name}" for number, name in re.findall(r"(\d+)\s(\w+)", _OTHERS)}

# Programs and their tests compare these. The rest are spelt from their names.
_TEXTS = {
    0: "no error",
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


def text(code: int) -> str:
    code = code if code in NAMES else Code.Unknown
    return (
        _TEXTS.get(code) or re.sub("(?<=[a-z])(?=[A-Z])", " ", NAMES[code].removeprefix("hipError")).lower()
    )


def require(condition: object, code: Code = Code.InvalidValue, reason: str = "") -> None:
    if not condition:
        raise Status(code, reason)
