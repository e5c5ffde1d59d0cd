"""Targets, opcode tables, the decoder and the printer, and each target's wait counters and hazards.

The tables in `data` are generated from LLVM's description of the instruction set. `layouts` gives each
encoding's bit fields, a `forms.Form` is one row of an opcode table, and a `slots.Slot` is one operand.
The `decoder` finds the row for some bytes, and makes the `Instruction` that everything else works from.
"""
