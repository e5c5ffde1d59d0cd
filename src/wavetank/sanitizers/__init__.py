"""Run-time checks. Each is a plugin of the engine, and compiles what it needs into kernels through probes.

    static      `StaticChecks`, on by default: reports what `wavetank check` finds, if a wave runs into it
    kernargs    `KernargChecks`, on by default: checks a kernarg block that the program wrote itself
    sanitizer   `Sanitizer`, for checks="all"

The rest of the package is the parts of `Sanitizer`. Its three checkers run as native code:

    races       accesses that nothing orders, and misuse of barriers
    undefined   values that nothing has set, and offsets that wrapped
    uses        which loads are used at all, since only those can race

`probe`, `start` and `wrapper` put them into a kernel. They keep their data in the records of `state` and in
`shadows`, and leave reports through `reporting`, which `findings` puts into words. On the host's side,
`order`, `dispatches` and `copies` follow what streams and events put in order.
"""
