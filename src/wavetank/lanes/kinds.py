"""The kinds of node in a graph of values."""

from enum import Enum, auto


class Op(Enum):
    """What a value computes from its `args`, in each lane by itself.

    Unless a comment says otherwise, the arguments and the result have one type, which also says whether the
    operation is signed, unsigned or on floats. An op that needs more than arguments has a subclass of `Value`
    that holds the rest.
    """

    CONSTANT = auto()  # a `Constant`
    # Made by whatever runs the definitions, such as a register's contents or a ballot. Its class says which.
    EXTERNAL = auto()

    # Arithmetic
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # of floats or unsigned integers
    REM = auto()  # of unsigned integers
    NEG = auto()  # of a float
    ABS = auto()
    MIN = auto()  # of integers, as are the next three
    MAX = auto()
    SATURATING_ADD = auto()
    SATURATING_SUB = auto()
    DOT_PRODUCT = auto()  # a `DotProduct`

    # Floats
    FMA = auto()
    SQRT = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    ROUND_EVEN = auto()
    COPY_SIGN = auto()  # (magnitude, sign)

    # Bits
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()  # the count is already below the width
    SHR = auto()  # likewise
    FUNNEL_RIGHT = auto()  # (upper, lower, count)
    COUNT_ONES = auto()
    LEADING_ZEROS = auto()
    TRAILING_ZEROS = auto()
    REVERSE_BITS = auto()
    PICK_BYTES = auto()  # (dword, selectors)

    # Comparisons, which give a BOOL, and choices
    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    SELECT = auto()  # (BOOL condition, then, otherwise)
    LOOKUP = auto()  # a `Lookup`

    # Changes of type or shape
    VIEW = auto()  # the same bits as another type
    CONVERT = auto()  # the same number as another type, as C converts it
    JOIN = auto()  # a U64 from its (low, high) halves
    LOW = auto()  # the lower half of 64 bits, as a U32
    HIGH = auto()
    COPY = auto()  # the argument, in every lane if it is uniform
    OFFSET = auto()  # (POINTER, U64 count of bytes)

    # Ops are looked up in tables for every node, and an enum's own hash is a call of Python code.
    __hash__ = object.__hash__
