"""Floating-point instructions, apart from matrix ones.

Registers hold bits. `formats` converts those to and from the host's floats, `arithmetic` applies an
instruction's modes and modifiers, and `operands` joins the two to an instruction's operands. `rounding`,
`selection` and `updates` are shared steps, and `approximations` lists the results that may differ from
hardware's. The other modules define instructions.
"""
