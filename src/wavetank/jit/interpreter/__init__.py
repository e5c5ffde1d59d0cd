"""Runs code without compiling it, for the many kernels that run too briefly to repay LLVM.

It interprets the IR and not the GPU's instructions, so it restates none of them, and probes work as they do
in compiled code. From the bottom up:

    handlers   A native routine for each operation of the IR, which takes its operands' places as data.
    encoder    Turns a traced block into words: a handler's address, its operands, the next handler's address.
    stencils   The words for one instruction, with holes for its registers and its literal.
    templates  The words for one instruction. They depend on its bytes and not on where it is, so most
               instructions of a kernel are found ready, in memory or on disk.
    runs       Strings templates together along a kernel's code, and counts how often each is reached.
"""
