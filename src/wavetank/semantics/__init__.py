"""What each instruction does, written once as operations on symbolic lanes.

To find an instruction, search this package for its name: it stands in a decorator on its definition (see
`registry`). Where generations spell one instruction differently, the name is that of `Opcode.operation`,
usually the oldest. The tables in isa/data give it for every spelling: `global_load_b32` is
`global_load_dword`.

A definition takes an `Execution`, by convention `x`, through which it reads and writes operands. It computes
with `lanes.Value`s, so calling it runs no kernel: it tells a `Wave` what the instruction would do. The
translator's wave makes native code of that. What needs a whole wave at once, such as a memory access, is
only described here, as a `Routine`.
"""
