"""Kernels' fits as a C header, for a runtime to embed."""

from collections.abc import Iterable

from wavetank.devices.report import VERSION, Report

_PLAIN = frozenset(range(ord(" "), ord("~") + 1)) - frozenset(b'"\\?#')


def header(reports: list[Report], name: str) -> str:
    """A table called `name`, valid as C and as C++."""
    rows = []
    for report in reports:
        fit = report.fit
        words = map(_c_string, (fit.resources.name, fit.device.target.id, fit.device.name))
        rows.append(
            f"  {{{', '.join(words)}, {{{_numbers(fit.block)}}}, {_numbers(report.figures().values())}}},\n"
        )
    members = "".join(f"  unsigned long long {figure};\n" for figure in reports[0].figures())
    return f"""/* Written by `wavetank fit`.
   lds and shared_mem are bytes per workgroup, and scratch is bytes per work-item.
   max_block and max_waves give the largest workgroup that launches. The later figures are for `block`. */
#ifndef WAVETANK_FIT_VERSION
#define WAVETANK_FIT_VERSION {VERSION}
struct wavetank_fit {{
  const char *name, *target, *device;
  unsigned long long block[3];
{members}}};
#endif

#ifndef {name.upper()}_COUNT
#define {name.upper()}_COUNT {len(reports)}
static const struct wavetank_fit {name}[{name.upper()}_COUNT] = {{
{"".join(rows)}}};
#endif
"""


def _numbers(values: Iterable[int]) -> str:
    return ", ".join(f"{value:d}" for value in values)


def _c_string(text: str) -> str:
    """A question mark is escaped too, since two begin a trigraph, and so is the # of CI commands."""
    data = text.encode(errors="surrogateescape")
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in data) + '"'
