"""What a path's branches say about the registers, gathered backwards to see whether a wave can take it.

Each branch adds a test: a term that must not be zero. Going back over an instruction substitutes its results
into the tests. Tests that share variables are tied together, and such a group goes to the solver whenever one
of them changes. A group that is too large to decide is dropped, which may leave the path in doubt.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from functools import lru_cache, reduce
from itertools import permutations
from operator import or_
from typing import NamedTuple

from wavetank.analysis import symbolic
from wavetank.analysis.blocks import Block
from wavetank.analysis.known import State
from wavetank.analysis.modes import SWITCHES
from wavetank.analysis.register_sets import EXEC_PAIR, members
from wavetank.analysis.satisfy import plainly_satisfiable, satisfiable
from wavetank.analysis.terms import Node, Op, Term, free, make, negate, substitute
from wavetank.isa.instruction import EXEC, VCC, Instruction, Kind
from wavetank.semantics.mode import VSKIP

# Of tests that are tied together, only the essential ones are kept beyond these sizes, and then none.
_LARGEST_TERM = 64
_MOST_TESTS = 14
_MOST_VARIABLES = 10
_WAYS = 4  # sets of conditions with which a search enters one block, before it widens them
# Compilers keep a uniform flag as a mask of all lanes or none, and branch on its lanes that are on.
_FLAG_TESTS = frozenset({"s_and_b32", "s_and_b64", "s_andn2_b32", "s_andn2_b64"})


class Test(NamedTuple):
    term: Node  # must not be zero
    # Whether the path is in doubt if this test cannot be shown to agree with the others that are essential.
    # One that is not can only rule the path out.
    essential: bool


class Conditions(NamedTuple):
    """What must be so at the start of a path. Methods give None for a path that no wave can take."""

    tests: frozenset[Test] = frozenset()
    doubtful: bool = False  # the essential tests may contradict each other, in a way that was not followed

    @property
    def registers(self) -> int:
        return reduce(or_, (test.term.registers for test in self.tests), 0)

    @property
    def essential(self) -> frozenset[Test]:
        return frozenset(test for test in self.tests if test.essential)

    def adding(self, term: Term, *, essential: bool) -> "Conditions | None":
        return self._with(self.tests, [(term, essential)])

    def before(self, address: int, instruction: Instruction) -> "Conditions | None":
        """For the path that starts one instruction earlier."""
        registers = self.registers
        earlier = self.replacing(
            registers & symbolic.clobbered(instruction), address, symbolic.results[instruction]
        )
        if earlier is not None and registers >> VCC & 1 and _tests_flag(instruction):
            return earlier.adding(symbolic.any_bit(instruction.reads & EXEC_PAIR), essential=False)
        return earlier

    def replacing(self, registers: int, address: int, values: Mapping[int, Term]) -> "Conditions | None":
        """Before what writes these registers at an address. Those that `values` lacks get new inputs."""
        changed = [test for test in self.tests if test.term.registers & registers]
        if not changed:
            return self
        terms = {
            each: values[each] if each in values else self._input(address, each)
            for each in members(registers)
        }
        new = [(substitute(test.term, terms, registers), test.essential) for test in changed]
        return self._with(self.tests.difference(changed), new)

    def given(self, state: State) -> "Conditions | None":
        """At the start of a block, where this is known to hold."""
        registers = self.registers
        found = self.replacing(registers & state.registers, 0, state.values)
        for mask in state.nonzero:
            if found is not None and mask & registers:
                fact = symbolic.any_bit(mask)
                if found.adding(fact, essential=False) is None:
                    return None
                found = found._replace(tests=frozenset(test for test in found.tests if test.term is not fact))
        return found

    def _input(self, address: int, register: int) -> Node:
        """An input that no test mentions yet, since in a loop each round's is another."""
        serial = 0
        while any((address, register, serial) in test.term.leaves for test in self.tests):
            serial += 1
        return free((address, register, serial))

    def _with(self, kept: frozenset[Test], new: Iterable[tuple[Term, bool]]) -> "Conditions | None":
        """With some of the old tests, and new ones: each a term, and whether it is essential."""
        added = set()
        for term, essential in new:
            if term == 0:
                return None
            if isinstance(term, Node):
                added.add(Test(term, essential))

        tests = set(kept | added)
        doubtful = self.doubtful
        for group in _groups(tests, added):
            small = all(test.term.size <= _LARGEST_TERM for test in group)
            if small and plainly_satisfiable([test.term for test in group]):
                continue
            outcome = _decide(group)
            if outcome is None:
                return None
            tests -= group
            tests |= outcome.tests
            doubtful = doubtful or outcome.doubtful
        return Conditions(frozenset(tests), doubtful)


def _decide(group: set[Test]) -> Conditions | None:
    """What is worth keeping of some tests that are tied together. None if they contradict each other."""
    essentials = frozenset(test.term for test in group if test.essential)
    if not _is_tractable([test.term for test in group]):
        group = {test for test in group if test.essential}
    terms = frozenset(test.term for test in group)
    verdict = satisfiable(terms) if _is_tractable(terms) else None
    if verdict is None:
        return Conditions(doubtful=len(essentials) > 1)  # one test alone has nothing to contradict
    if not verdict:
        return None
    can_change = any(term.registers for term in terms)  # or else no more can be learnt from them
    return Conditions(frozenset(group if can_change else ()), _entangled(essentials))


def _is_tractable(terms: Collection[Node]) -> bool:
    variables: set[Node] = set()
    for term in terms:
        if term.size > _LARGEST_TERM:
            return False
        variables |= _variables(term)
    return len(terms) <= _MOST_TESTS and len(variables) <= _MOST_VARIABLES


def _tests_flag(instruction: Instruction) -> bool:
    """Whether it takes a flag's lanes that are on into VCC. Compilers do that only where some lane is on."""
    if instruction.opcode.operation not in _FLAG_TESTS or not instruction.writes >> VCC & 1:
        return False
    source = instruction.operands["src0"]
    return source.kind is Kind.SCALAR and source.index == EXEC


def _groups(tests: Iterable[Test], seeds: Iterable[Test]) -> Iterator[set[Test]]:
    """Each seed with the tests that are tied to it by their variables."""
    left = set(tests)
    for seed in seeds:
        if seed in left:
            group = {seed}
            leaves = seed.term.leaves
            while more := {test for test in left - group if not leaves.isdisjoint(test.term.leaves)}:
                group |= more
                leaves = leaves.union(*(test.term.leaves for test in more))
            left -= group
            yield group


@lru_cache(maxsize=1 << 12)
def _variables(term: Term) -> frozenset[Node]:
    """What the solver takes to be free."""
    if isinstance(term, int):
        return frozenset()
    if term.op in (Op.REGISTER, Op.INPUT, Op.UNKNOWN, Op.LANES):
        return frozenset({term})
    return frozenset().union(*map(_variables, term.args))


@lru_cache(maxsize=1 << 12)
def _entangled(terms: frozenset[Node]) -> bool:
    """Whether a value that was not followed depends only on constants, or on what another test looks at."""
    variables = [_variables(term) for term in terms]
    if any(not variable.leaves for each in variables for variable in each):
        return True
    for first, second in permutations(variables, 2):
        for unknown in first - second:
            if unknown.args and any(_may_depend(unknown, other) for other in second):
                return True
    return False


def _may_depend(unknown: Node, other: Node) -> bool:
    return _source(unknown) != _source(other) and not unknown.leaves.isdisjoint(other.leaves)


def _source(variable: Node) -> Hashable:
    """The same for each word of one result."""
    return variable.args, variable.label[0] if isinstance(variable.label, tuple) else None


class Ways:
    """The conditions with which a search has entered one block, each with a rank. Higher ranks go further.

    After a few, it goes on with only what they have in common, so that every search ends. To give up an
    essential test that is tied to another puts the path in doubt.
    """

    def __init__(self) -> None:
        self._ranks: dict[frozenset[Test], int] = {}

    def enter(self, conditions: Conditions, rank: int = 0) -> Conditions | None:
        """What to go on with. None if an earlier way covers this one."""
        implied = _implied(conditions.tests)
        if any(tests <= implied and best >= rank for tests, best in self._ranks.items()):
            return None
        if conditions.tests not in self._ranks and len(self._ranks) >= _WAYS:
            common = implied.intersection(*map(_implied, self._ranks))
            lost = conditions.essential - common
            tied = any(len(group) > 1 for group in _groups(conditions.essential, lost))
            conditions = Conditions(common, conditions.doubtful or tied)
        self._ranks[conditions.tests] = rank
        return conditions


@lru_cache(maxsize=1 << 12)
def _implied(tests: frozenset[Test]) -> frozenset[Test]:
    """With the parity of each value that is known, which outlasts the rounds of a loop unrolled by two."""
    parities = set()
    for term, essential in tests:
        if term.op is Op.EQUAL and isinstance(number := term.args[1], int):
            parity = make(Op.EQUAL, make(Op.AND, term.args[0], 1), number & 1)
            if isinstance(parity, Node):
                parities.add(Test(parity, essential))
    return tests | parities


def on_branch(block: Block, address: int) -> Term:
    """What must be so for the branch that ends a block to lead to this address."""
    test = symbolic.tested(block.instructions[-1])
    if test is None or block.branch_target == block.end:
        return 1
    registers, taken_if_set = test
    is_set = symbolic.any_bit(registers)
    is_taken = address != block.end
    return is_set if is_taken == taken_if_set else negate(is_set)


def on_edge(block: Block, successor: Block) -> Term:
    """What must be so for a block to lead to this one of its successors."""
    last = block.instructions[-1]
    if last.opcode.operation in SWITCHES and (skips := symbolic.branch_condition(last)) is not None:
        return skips if successor.mode & VSKIP else negate(skips)
    return on_branch(block, successor.address)
