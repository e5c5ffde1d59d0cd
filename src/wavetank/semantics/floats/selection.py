"""Minimum, maximum and median. They work on bits, since widening a half would quiet its NaNs."""

from wavetank.lanes import Value, is_nan, select
from wavetank.semantics.floats.arithmetic import Arithmetic, Nans
from wavetank.semantics.floats.formats import decode, quieted


def pick(rules: Arithmetic, a: Value, b: Value, *, greater: bool) -> Value:
    """Negative zero is less than positive zero. Of two NaNs of equal standing, the first wins."""
    format = rules.format
    nans = rules.nans
    if a is b:  # how compilers canonicalise a float
        return a if nans is Nans.LOSE else quieted(format, a)
    first, second = decode(format, a), decode(format, b)
    a_nan, b_nan = is_nan(first), is_nan(second)
    a_quiet, b_quiet = (a & format.quiet) != 0, (b & format.quiet) != 0
    if nans is Nans.WIN:
        a_by_nan = a_nan & ~(a_quiet & b_nan & ~b_quiet)
        to_quiet = a_nan | b_nan
    elif nans is Nans.SIGNALLING_WIN:
        a_signals = a_nan & ~a_quiet
        a_by_nan = a_signals | b_nan & b_quiet
        to_quiet = a_signals | b_nan & ~b_quiet
    else:
        a_by_nan = b_nan
        to_quiet = a_nan & b_nan
    chosen = select((first > second if greater else first < second) | a_by_nan, a, b)
    chosen = select(first == second, a & b if greater else a | b, chosen)
    return chosen if nans is Nans.LOSE else chosen | select(to_quiet, format.quiet, a.like(0))


def least(rules: Arithmetic, a: Value, b: Value) -> Value:
    return pick(rules, a, b, greater=False)


def greatest(rules: Arithmetic, a: Value, b: Value) -> Value:
    return pick(rules, a, b, greater=True)


def median(rules: Arithmetic, a: Value, b: Value, c: Value) -> Value:
    """With a NaN among the three, their minimum."""
    first, second, third = (decode(rules.format, bits) for bits in (a, b, c))
    any_nan = is_nan(first) | is_nan(second) | is_nan(third)
    first_tops = (first >= second) & (first >= third)
    second_tops = (second >= first) & (second >= third)
    numbers = Arithmetic(rules.format, nans=Nans.LOSE)
    middle = greatest(numbers, select(first_tops, b, a), select(first_tops | second_tops, c, b))
    return select(any_nan, least(rules, least(rules, a, b), c), middle)
