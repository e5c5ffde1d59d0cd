import re
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support import encodings
from support.build import assemble_kernel, compile_text
from support.containers import bundle
from support.tools import need_program

from wavetank import pool
from wavetank.cli import disasm as command
from wavetank.cli import main
from wavetank.isa.decoder import decoder
from wavetank.isa.listing import Lister
from wavetank.isa.printer import text
from wavetank.isa.targets import target
from wavetank.objects import CodeObject

SOURCE = """
__device__ __attribute__((noinline)) float twice(float x) { return x + x; }
__global__ void total(float *x, int n) {
  for (int i = 1; i < n; i++)
    x[0] += twice(x[i]);
}
__global__ void clear(float *x) { x[threadIdx.x] = 0; }
"""


@pytest.fixture
def disasm(tmp_path):
    def run(data, *arguments, status=0):
        (tmp_path / "file").write_bytes(data)
        result = CliRunner().invoke(
            main, ["disasm", str(tmp_path / "file"), *arguments], catch_exceptions=False
        )
        assert result.exit_code == status
        return result.output

    return run


def code_bytes(data):
    code = CodeObject(data)
    return b"".join(code.read(span.start, len(span)) for span in code.code_ranges)


def reassembled(listing, name):
    command = [need_program("llvm-mc-22"), "-triple=amdgcn-amd-amdhsa", f"-mcpu={name}", "-filetype=obj"]
    command += ["-mattr=+real-true16"] * target(name).has("true16")
    return code_bytes(subprocess.run(command, input=listing.encode(), capture_output=True, check=True).stdout)


@pytest.mark.parametrize("name", ["gfx803", "gfx942", "gfx1030", "gfx1151", "gfx1250"])
def test_the_listing_assembles_to_the_same_code(disasm, name):
    data = compile_text(SOURCE, ".cu", name, "-g")
    assert reassembled(disasm(data), name) == code_bytes(data)


def test_names_labels_and_source_lines(disasm):
    listing = disasm(compile_text(SOURCE, ".cu", "gfx942", "-g"), "-k", "total")
    assert "; total(float*, int)\n_Z5totalPfi:\n" in listing
    assert re.search(r"^; .*k\.cu:5  x\[0\] \+= twice\(x\[i\]\);$", listing, re.M)
    assert "clear" not in listing
    labels = re.findall(r"s_cbranch_\w+ (\S+)", listing)
    assert labels
    assert all(f"\n{label}:\n" in listing for label in labels)


def test_what_is_not_an_instruction_keeps_its_bytes(disasm):
    body = """again:
      s_branch again
      s_branch 1000
      .long 0xffffffff
      .long 0xbe800103
      s_endpgm
      .type table,@object
      table: .long 0xbf800000, 2
      .size table, 8
    """
    data = assemble_kernel(body, "gfx1100")
    listing = disasm(data)
    assert re.search(r"s_branch again .*\ts_branch 1000 [^\n]* to 0x", listing, re.S)
    assert re.search(r"\.long 0xffffffff .*not an instruction", listing)
    assert re.search(r"\.long 0xbe800103 .*s_mov_b64 s\[0:1\], s\[2:3\], with stray bits", listing)
    assert "table:\n\t.long 0xbf800000, 0x00000002" in listing
    assert reassembled(listing, "gfx1100") == code_bytes(data)


def test_wave_size_and_target(disasm):
    data = bundle({name: assemble_kernel("v_cmp_eq_u32 v0, v1", name) for name in ("gfx942", "gfx1100")})
    assert re.findall(r"v_cmp_eq_u32_e32 (\w+)", disasm(data)) == ["vcc", "vcc_lo"]
    assert re.findall(
        r"v_cmp_eq_u32_e32 (\w+)", disasm(data, "--target", "gfx1100", "--wave-size", "64")
    ) == ["vcc"]
    assert "gfx942 has no wave32 mode" in disasm(data, "--wave-size", "32", status=2)
    assert "no kernel is named" in disasm(data, "-k", "absent", status=2)


def test_names_cannot_reach_the_terminal_as_control_codes(disasm):
    data = assemble_kernel("aQb: s_nop 0", "gfx942").replace(b"aQb", b"a\x1bb")
    assert '"a\\\\x1bb":' in disasm(data)


@pytest.mark.parametrize("name", ["gfx950", "gfx1030", "gfx1250"])
def test_text_put_together_from_pieces_is_the_printers(name):
    """Each row is printed from the pieces of two others, whose operands and fields are crossed."""
    chosen, rng = target(name), encodings.seeded(name)
    reader = decoder(chosen)
    lister = Lister(reader)
    first, second = (list(encodings.of_every_row(chosen, reader.wave_size, rng)) for _ in range(2))
    for one, other in rng.sample(list(zip(first, second, strict=True)), 1200):
        for code in (one, other, one[:4] + other[4:], one[:1] + other[1:]):
            if (instruction := reader.decode(code, 0)) and "direct" not in instruction.opcode.traits:
                (line,) = lister.lines(code[: instruction.size], 0, {})
                if instruction.stray:
                    assert line.startswith("\t.long")
                else:
                    assert line.partition(";")[0].strip() == text(instruction, chosen)


def test_workers_print_what_one_process_does(disasm, monkeypatch):
    data = compile_text(SOURCE, ".hip", "gfx942")
    alone, started, start = disasm(data), [], pool.start
    monkeypatch.setattr(command, "POOL_FROM", 16)
    monkeypatch.setattr(command, "BATCH", 16)
    monkeypatch.setattr(pool, "size", lambda useful: min(useful, 2))
    monkeypatch.setattr(pool, "start", lambda workers: started.append(workers) or start(workers))
    monkeypatch.setattr(pool, "can_fork", lambda: sys.platform == "linux")  # whatever threads pytest has
    assert disasm(data) == alone
    assert started == [2] * (sys.platform == "linux")


def test_an_address_in_several_operands_is_listed_as_one(disasm):
    line = "image_bvh_intersect_ray v[4:7], [v0, v1, v[8:10], v[12:14], v[16:18]], s[4:7]"
    assert line in disasm(assemble_kernel(line, "gfx1201"))
