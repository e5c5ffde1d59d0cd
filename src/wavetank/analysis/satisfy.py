"""Decides whether conditions can hold together, with binary decision diagrams.

Each bit of a term becomes a diagram over the bits of the variables. Those are interleaved, with the high bits
nearest the root, which keeps sums and comparisons small. What a term does not define is a variable too.
"""

from collections.abc import Collection
from functools import lru_cache, partial, reduce

from wavetank.analysis.register_sets import members
from wavetank.analysis.terms import WORD, Node, Op, Term, substitute

_BITS = 32
_WIDTHS = (1, 4, _BITS)  # of the variables, in turn: small values are usually enough, and far quicker to try
_MOST_VARIABLES = 256
_MOST_STEPS = 8_000
_COUNT_BITS = 5  # of a shift's count
_FALSE = 0
_TRUE = 1

_Word = list[int]  # a diagram for each bit, lowest first


class _TooHardError(Exception):
    pass


class _Diagrams:
    """A diagram is an index into `_nodes`. Variables have `width` bits, and zeros above them."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._nodes = [(-1, _FALSE, _FALSE), (-1, _TRUE, _TRUE)]  # level, then the diagrams for 0 and 1
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._choices: dict[tuple[int, int, int], int] = {}
        self._words: dict[Node, _Word] = {}
        self._variables = 0

    def all_hold(self, conditions: frozenset[Node]) -> bool:
        together = _TRUE
        for condition in sorted(conditions, key=repr):  # in a fixed order, so that the work is repeatable
            together = self._choose(together, self._any(self._word(condition)), _FALSE)
        return together != _FALSE

    def _node(self, level: int, low: int, high: int) -> int:
        if low == high:
            return low
        number = self._numbers.setdefault((level, low, high), len(self._nodes))
        if number == len(self._nodes):
            self._nodes.append((level, low, high))
        return number

    def _choose(self, test: int, then: int, otherwise: int) -> int:
        """If-then-else, from which every other operation is made."""
        if test == _TRUE or then == otherwise:
            return then
        if test == _FALSE:
            return otherwise
        if then == _TRUE and otherwise == _FALSE:
            return test
        key = test, then, otherwise
        if (found := self._choices.get(key)) is not None:
            return found
        if len(self._choices) > _MOST_STEPS:
            raise _TooHardError
        # Split on the topmost variable. A diagram that starts lower is the same for both of its values.
        test_level, test_low, test_high = self._nodes[test]
        then_level, then_low, then_high = self._nodes[then]
        other_level, other_low, other_high = self._nodes[otherwise]
        level = max(test_level, then_level, other_level)
        if test_level < level:
            test_low = test_high = test
        if then_level < level:
            then_low = then_high = then
        if other_level < level:
            other_low = other_high = otherwise
        low = self._choose(test_low, then_low, other_low)
        high = self._choose(test_high, then_high, other_high)
        found = self._choices[key] = self._node(level, low, high)
        return found

    def _not(self, bit: int) -> int:
        return self._choose(bit, _FALSE, _TRUE)

    def _and(self, first: int, second: int) -> int:
        return self._choose(first, second, _FALSE)

    def _or(self, first: int, second: int) -> int:
        return self._choose(first, _TRUE, second)

    def _xor(self, first: int, second: int) -> int:
        return second if first == _FALSE else self._choose(first, self._not(second), second)

    def _any(self, word: _Word) -> int:
        return reduce(self._or, word)

    def _sum(self, first: _Word, second: _Word, carry: int = _FALSE) -> _Word:
        total = []
        for a, b in zip(first, second, strict=True):
            differ = self._xor(a, b)
            total.append(self._xor(differ, carry))
            carry = self._choose(differ, carry, a)
        return total

    def _below(self, first: _Word, second: _Word) -> int:
        below = _FALSE
        for a, b in zip(first, second, strict=True):
            below = self._choose(self._xor(a, b), b, below)
        return below

    def _product(self, first: _Word, second: _Word) -> _Word:
        total = [_FALSE] * _BITS
        for position, bit in enumerate(second):
            if bit != _FALSE:
                shifted = [_FALSE] * position + first[: _BITS - position]
                total = self._sum(total, [self._and(bit, each) for each in shifted])
        return total

    def _shifted(self, word: _Word, count: _Word, *, left: bool) -> _Word:
        """A barrel shifter: each bit of the count moves the word by its own weight, or not at all."""
        for power, bit in enumerate(count[:_COUNT_BITS]):
            if bit == _FALSE:
                continue
            zeros = [_FALSE] * (1 << power)
            moved = zeros + word[: -len(zeros)] if left else word[len(zeros) :] + zeros
            word = moved if bit == _TRUE else list(map(partial(self._choose, bit), moved, word))
        return word

    def _variable(self) -> _Word:
        self._variables += 1
        if self._variables == _MOST_VARIABLES:
            raise _TooHardError
        levels = (bit * _MOST_VARIABLES + self._variables for bit in range(self._width))
        return _padded([self._node(level, _FALSE, _TRUE) for level in levels])

    def _word(self, term: Term) -> _Word:
        if isinstance(term, int):
            return [term >> bit & 1 for bit in range(_BITS)]
        if term not in self._words:
            self._words[term] = self._compute(term)
        return self._words[term]

    def _compute(self, term: Node) -> _Word:
        if term.op in (Op.REGISTER, Op.INPUT, Op.UNKNOWN, Op.LANES, Op.APERTURE):
            return self._variable()
        if term.op is Op.SELECT:
            condition, then, otherwise = map(self._word, term.args)
            return list(map(partial(self._choose, self._any(condition)), then, otherwise))
        first, second = map(self._word, term.args)
        match term.op:
            case Op.ADD:
                return self._sum(first, second)
            case Op.SUBTRACT:
                return self._sum(first, list(map(self._not, second)), _TRUE)
            case Op.MULTIPLY:
                return self._product(first, second)
            case Op.AND:
                return list(map(self._and, first, second))
            case Op.OR:
                return list(map(self._or, first, second))
            case Op.XOR:
                return list(map(self._xor, first, second))
            case Op.SHIFT_LEFT | Op.SHIFT_RIGHT:
                return self._shifted(first, second, left=term.op is Op.SHIFT_LEFT)
            case Op.EQUAL:
                return _padded([self._not(self._any(list(map(self._xor, first, second))))])
            case Op.BELOW:
                return _padded([self._below(first, second)])
        raise ValueError(f"no diagram for {term.op}")


def _padded(word: _Word) -> _Word:
    return word + [_FALSE] * (_BITS - len(word))


@lru_cache(maxsize=1 << 14)
def _holds_for(condition: Node, value: int) -> bool:
    result = substitute(condition, dict.fromkeys(members(condition.registers), value), condition.registers)
    return isinstance(result, int) and result != 0


def plainly_satisfiable(conditions: Collection[Node]) -> bool:
    """Whether one likely value in every register makes them all hold. Quick, however many there are."""
    required = [each.args[1] for each in conditions if each.op is Op.EQUAL]
    guesses = {value for value in required if isinstance(value, int)} | {0, 1, WORD}
    return any(all(_holds_for(condition, value) for condition in conditions) for value in guesses)


@lru_cache(maxsize=1 << 14)
def satisfiable(conditions: frozenset[Node]) -> bool | None:
    """Whether some values make them all hold. None if that is too hard to tell."""
    try:
        return any(_Diagrams(width).all_hold(conditions) for width in _WIDTHS)
    except (_TooHardError, RecursionError):
        return None
