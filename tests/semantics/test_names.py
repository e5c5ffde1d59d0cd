"""A search for an operation's name finds its definition, and finds no operation that does not exist."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest
from support.opcodes import rows

import wavetank.semantics
from wavetank.semantics.execute import all_definitions
from wavetank.semantics.registry import family

PACKAGE = Path(wavetank.semantics.__file__).parent
MNEMONIC = re.compile(r"(s|v|ds|flat|global|scratch|t?buffer|tensor|cluster)_[a-z0-9_]+")


@cache
def trees():
    return {
        path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")
    }


def spelled_in(tree):
    """The keywords and whole strings that look like a mnemonic."""
    for node in ast.walk(tree):
        text = node.arg if isinstance(node, ast.keyword) else getattr(node, "value", None)
        if isinstance(text, str) and MNEMONIC.fullmatch(text):
            yield text


def decorators():
    for tree in trees().values():
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                yield from node.decorator_list


def test_every_supported_operation_is_spelled_out_once_on_its_definition():
    places = [*decorators(), trees()["matrix/shapes.py"]]
    spelled = [name for place in places for name in spelled_in(place)]
    assert sorted(spelled) == sorted({row.operation for row in rows() if not row.left_out})


def test_every_definition_is_of_a_real_operation():
    assert all_definitions().keys() - {row.operation for row in rows()} == set()


def test_an_operation_cannot_be_defined_twice():
    assert "v_add_f32" in all_definitions()
    with pytest.raises(ValueError, match="v_add_f32 is defined twice"):
        family(v_add_f32=())(lambda x: None)
