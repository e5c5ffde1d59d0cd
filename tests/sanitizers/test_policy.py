"""Which findings of the sanitizers are told, and which stop a launch."""

import numpy as np
import pytest
from support.build import compile_text
from support.sanitized import rules

import wavetank

SOURCE = """extern "C" {
__global__ void clash(int *word, int *done) { *word = blockIdx.x; done[blockIdx.x] = 1; }
__global__ void broadcast(int *data) {
  __shared__ int word;
  word = data[0];
  __syncthreads();
  data[1 + threadIdx.x] = word;
}
}"""


def load(**policy):
    gpu = wavetank.Device("gfx1100", checks="all", threads=1, **policy)
    return gpu.load(compile_text(SOURCE, ".hip", "gfx1100"))


@pytest.mark.parametrize(
    ("ignore", "expected", "finished"),
    [
        ([], {"race-between-workgroups"}, 1),
        (["race-missing-barrier"], {"race-between-workgroups"}, 1),
        (["race-between-workgroups"], set(), 4),
    ],
)
def test_only_a_wanted_error_stops_the_launch(ignore, expected, finished):
    kernel, done = load(stop_at_first_error=True, ignore=ignore)["clash"], np.zeros(4, "i4")
    assert rules(kernel, 4, 1, [np.full(1, -1, "i4"), done]) == expected
    assert done.sum() == finished


@pytest.mark.parametrize(("select", "expected"), [([], set()), (["all"], {"race-same-value-in-lds"})])
def test_the_same_value_in_lds_is_told_only_on_request(select, expected):
    assert rules(load(select=select)["broadcast"], 1, 64, [np.zeros(65, "i4")]) == expected
