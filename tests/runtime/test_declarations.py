"""The comparison with real headers finds each kind of mistake, here against libc's."""

from ctypes import c_int, c_long
from enum import IntEnum

import pytest
from support.headers import disagreements

from wavetank.runtime.declarations import Struct, c_name, spelled


class div_t(Struct):
    _fields_ = (("quot", c_int), ("rem", c_int))


class ldiv_t(Struct):
    _fields_ = (("rem", c_long), ("quot", c_int), ("extra", c_long))


@spelled("SEEK_{}", FAILURE="EXIT_FAILURE")
class Whence(IntEnum):
    SET = 0
    FAILURE = 1
    END = 3


def test_each_wrong_size_offset_and_value_is_reported():
    assert disagreements([div_t, ldiv_t, Whence], ["stdlib.h"], without=["ldiv_t.extra"]) == [
        "sizeof(ldiv_t) is 16, but we declare 24",
        "offsetof(ldiv_t, rem) is 8, but we declare 0",
        "offsetof(ldiv_t, quot) is 0, but we declare 8",
        "sizeof(((ldiv_t *)0)->quot) is 8, but we declare 4",
        "SEEK_END is 2, but we declare 3",
    ]


def test_members_know_their_c_names():
    assert [c_name(member) for member in Whence] == ["SEEK_SET", "EXIT_FAILURE", "SEEK_END"]


def test_a_misspelt_field_is_refused():
    with pytest.raises(AttributeError, match="div_t has no field quotient"):
        div_t(quotient=1)
