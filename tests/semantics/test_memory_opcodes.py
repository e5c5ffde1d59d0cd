"""No memory opcode is left out."""

import pytest
from support.build import FAMILIES

from wavetank.isa.decoder import decoder
from wavetank.isa.targets import target
from wavetank.semantics.execute import all_definitions

GDS_OR_PRIVILEGED = {
    "ds_ordered_count",
    "ds_add_gs_reg_rtn",
    "ds_sub_gs_reg_rtn",
    "tensor_save",
    "tensor_stop",
}


@pytest.mark.parametrize("name", [*FAMILIES, "gfx908"])
def test_only_the_excepted_kinds_are_undefined(name):
    opcodes = decoder(target(name), target(name).default_wave_size).opcodes
    wanted = {
        opcode.operation
        for opcode in opcodes
        if opcode.traits & {"smem", "vmem", "ds"} and not opcode.traits & {"graphics", "image", "bvh"}
    }
    assert len(wanted) > 200
    assert wanted - all_definitions().keys() <= GDS_OR_PRIVILEGED
