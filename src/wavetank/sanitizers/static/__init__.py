"""The `StaticChecks` plugin, which runs by default: it applies the rules of `wavetank check` to each launch.

Analysis covers every path through a kernel, but a launch should fail only for what its waves really do. So
the rules are run once for each kernel, and each finding about a place in the code becomes a probe that
reports it when a wave gets there. A kernel that passes the rules is not instrumented at all.

    plugin        remembers the kernels that pass, from one run to the next
    preparation   sorts findings into refusals, findings of every launch, and those left to probes
    prepared      the result of that
    waits         the probe for missing waits, which counts a wave's memory operations in flight
    paths         the probe that reports when a wave runs an instruction, or a sequence of them
    hazards       turns each hazard into paths for that probe
    slots         the words of state that the probes keep in each wave
"""
