"""All that the server keeps for one client process.

A `Session` has the process's devices, made to the run's `settings`. It holds their `output` until the client
can print it, and tells their deadlock watches whether the host is `waiting` too. `misuse` words the findings
about the host's own copies and frees, and `explaining` adds the host's calls to any finding.
"""

from wavetank.runtime.session.session import GRACE, POLL, Origin, Session

__all__ = ["GRACE", "POLL", "Origin", "Session"]
