"""Reads a stopped wave: its registers, frames, variables and what it waits for.

threads       a wave's place in the grid, its registers, and memory as one of its lanes sees it
symbols       what the code object and its DWARF say about functions and lines
types         C's types, and `values` of them
frames        a wave's stack; `locations` and `lds` find the variables in it
syntax        parses an expression, which `expressions` evaluates, asking `names` what each name means
conditions    the same for all lanes at once, as a breakpoint needs
pending       barriers, and memory operations in flight
selection     the current thread, lane and frame
"""
