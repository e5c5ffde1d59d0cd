"""Turns a kernel's instructions into native code for the host.

`translator` runs each instruction's definition on a `trace.Tracer`, which gives a `block.Block` of steps over
symbolic values. `liveness` and `demand` drop what nothing needs, `emit` writes the rest as LLVM IR, and
`native` compiles and loads it for a `host.Host`. `program` decides what is translated when.

Work that needs the whole wave, such as a memory access, is a call of one of the `routines`, which all kernels
share. `runner` is the native loop that gives waves their turns, and `records` is the state that it shares
with Python.
"""
