"""The lists of exchanges keep up with the opcode tables."""

import re

from support.opcodes import rows

from wavetank.isa.atomics import COMPARE_AND_SWAPS, EXCHANGES


def test_every_exchange_is_listed():
    atomics = {row.operation for row in rows() if "atomic" in row.line.split("|")[-2].split()}
    assert {name for name in atomics if re.search("swap|cmpst|xchg", name)} == EXCHANGES
    assert {name for name in atomics if re.search("cmpswap|cmpst", name)} == COMPARE_AND_SWAPS
