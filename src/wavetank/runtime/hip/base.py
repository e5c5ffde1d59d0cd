"""The HIP library's table."""

from pathlib import Path

from wavetank.runtime.hip.codes import Code
from wavetank.runtime.hip.state import Hip
from wavetank.runtime.table import Api

_HERE = Path(__file__).parent
_ROWS = [line.partition(" ") for line in (_HERE / "names.txt").read_text().splitlines()[1:]]
_MINORS = {4: range(2, 6), 5: range(8), 6: range(6), 7: range(16)}

api = Api(
    title="HIP",
    sonames=("libamdhip64.so", *(f"libamdhip64.so.{major}" for major in (5, 6, 7))),
    names={name: version for name, _, version in _ROWS},
    versions=tuple(f"hip_{major}.{minor}" for major, minors in _MINORS.items() for minor in minors),
    unsupported=Code.NotSupported,
    invalid=Code.InvalidValue,
    failed=Code.Unknown,
    context=Hip,
    before="static uint64_t remember(uint64_t);\n#define RESULT remember",
    after="".join((_HERE / name).read_text() for name in ("native.c", "virtual.c")),
    texts=("hipApiName", "hipGetCmdName", "hiprtcGetErrorString"),
    native=(
        "__hipPopCallConfiguration",
        "__hipPushCallConfiguration",
        "hipConfigureCall",
        "hipExtGetLastError",
        "hipGetDriverEntryPoint",
        "hipGetDriverEntryPoint_spt",
        "hipGetLastError",
        "hipGetProcAddress",
        "hipGetStreamDeviceId",
        "hipLaunchByPtr",
        "hipLaunchKernel",
        "hipLaunchKernel_spt",
        "hipMemMap",
        "hipModuleLaunchKernel",
        "hipPeekAtLastError",
        "hipSetupArgument",
    ),
)
