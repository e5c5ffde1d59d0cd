"""Headers, tables, descriptors and metadata."""

import contextlib
import random

import numpy as np
import pytest
from support import containers, examples, repairs
from support.build import assembly_text, compile_text
from support.hip_programs import run
from support.tools import ROOT, need_file

import wavetank
from wavetank import objects
from wavetank.api.policy import chosen
from wavetank.findings import RULES
from wavetank.objects import CodeObject

REPAIRED = """
elf-header-invalid elf-version-unknown elf-machine-unknown elf-target-setting-invalid elf-not-linked
elf-no-program-headers elf-type-not-shared elf-no-dynamic-symbols elf-symbols-stripped elf-kernel-not-exported
elf-relocation-unsupported descriptor-misaligned descriptor-in-code descriptor-entry-outside-code
descriptor-entry-misaligned descriptor-reserved-bits descriptor-user-sgpr-count descriptor-accum-offset
descriptor-wave-size-mismatch descriptor-scratch-not-enabled metadata-version-mismatch metadata-size-mismatch
metadata-register-count-mismatch metadata-hidden-argument-too-new register-not-allocated
kernarg-argument-outside-block wait-missing wait-overwrite wait-lds-dma wait-lds-store-at-barrier
wait-replay-source"""
AMBIGUOUS = """kernarg-arguments-overlap kernarg-argument-misaligned kernarg-read-past-block elf-no-metadata
descriptor-id-enables-misplaced register-not-set metadata-key-missing metadata-target-mismatch"""


def rule(name):
    chosen((), (), ())
    return RULES[name]


@pytest.mark.parametrize("name", REPAIRED.split())
def test_repairs_the_rules_own_example(name, tmp_path):
    fixed = wavetank.fix(examples.build(rule(name).faulty))
    assert name in {change.rule for change in fixed.changes}
    assert wavetank.check(fixed.data) == fixed.findings == []
    assert wavetank.fix(fixed.data).changes == []
    assert repairs.accepted_by_llvm(fixed.data, tmp_path)
    sound = examples.build(rule(name).sound)
    assert wavetank.fix(sound).data == sound


@pytest.mark.parametrize("name", AMBIGUOUS.split())
def test_leaves_decisions_to_the_user(name):
    data = examples.build(rule(name).faulty)
    fixed = wavetank.fix(data)
    assert (fixed.data, fixed.changes) == (data, [])
    assert fixed.decisions


def broken_saxpy():
    return broken(compile_text((ROOT / "examples/saxpy.cu").read_text(), ".cu", "gfx1151"))


def broken(data):
    """With no program headers, no wave32 bit for saxpy, and v4 in the header."""
    code = CodeObject(data)
    offset = code.file_offset(code.kernels.resolve("saxpy").descriptor_address) + 57
    data = examples.put(data, offset, "B", data[offset] & ~4)
    return containers.without_program_headers(examples.put(data, 8, "B", 2))


def test_a_saxpy_with_three_faults(tmp_path):
    x, y = np.arange(1000, dtype="f4"), np.ones(1000, "f4")
    with pytest.raises(wavetank.KernelError, match="elf-no-program-headers"):
        wavetank.Device("gfx1151").load(broken_saxpy())["saxpy"](4, 256, [2.5, x, y, 1000])
    fixed = wavetank.fix(broken_saxpy())
    assert fixed.findings == []
    assert repairs.accepted_by_llvm(fixed.data, tmp_path)
    wavetank.Device("gfx1151", checks="all").load(fixed.data)["saxpy"](4, 256, [2.5, x, y, 1000])
    assert np.array_equal(y, 2.5 * x + 1)


def test_the_hsa_loader_takes_the_repaired_saxpy(tmp_path):
    need_file("/usr/include/hsa/hsa.h")
    folder, launcher = ROOT / "tests/runtime/hsa", tmp_path / "launcher"
    containers.output_of("cc", "-w", folder / "launcher.c", "-o", launcher)
    sound, faulty, fixed = (tmp_path / name for name in ("sound", "faulty", "fixed"))
    sound.write_bytes(compile_text((folder / "kernels.hip").read_text(), ".hip", "gfx1151"))
    faulty.write_bytes(broken(sound.read_bytes()))
    fixed.write_bytes(wavetank.fix(faulty).data)
    options = ["--target", "gfx1151"]
    assert run(launcher, "refused", sound, faulty, options=options).out.split()[0] == "0x1010"
    done = run(launcher, "sound", fixed, options=options)
    assert (done.status, done.findings) == (0, []), done.out + done.err


def test_what_a_young_compiler_emits(tmp_path):
    """An executable with no segments or dynamic symbols, its descriptor first in .text, and too few VGPRs."""
    body = "s_load_b64 s[4:5], s[0:1], 0\nv_lshlrev_b32 v40, 2, v0\nglobal_store_b32 v40, v0, s[4:5]"
    text = assembly_text(body, "gfx1151", next_free_vgpr=8)
    block = examples.DESCRIPTOR.search(text)[0]
    data = compile_text(text.replace(block, "").replace(".p2align 8\n", block), ".s", "gfx1151")
    data = containers.without_program_headers(examples.without_section(data, ".dynsym"))
    fixed = wavetank.fix(examples.put(data, 16, "H", 2))
    assert fixed.findings == []
    assert repairs.accepted_by_llvm(fixed.data, tmp_path)
    out = np.zeros(32, "i4")
    wavetank.Device("gfx1151", checks="all").load(fixed.data)["k"](1, 32, [out])
    assert np.array_equal(out, np.arange(32))


def test_a_descriptor_outside_its_section_is_not_written_to():
    data = broken_saxpy()
    rodata = next(section for section in CodeObject(data).elf.sections if section.name == ".rodata")
    header = CodeObject(data).elf.header
    data = examples.put(data, header.sections_offset + 64 * rodata.number + 16, "Q", 0x8000)
    fixed = wavetank.fix(data)
    assert fixed.data == data
    assert fixed.findings


@pytest.mark.parametrize(
    ("target", "body", "wanted"),
    [
        ("gfx90a", "v_mov_b32 v41, 0\nv_accvgpr_write_b32 a9, 0", (44, 12)),
        ("gfx908", "v_accvgpr_write_b32 a21, 0", (24, 24)),
        ("gfx900", "s_mov_b32 s70, 0\nv_cmp_eq_u32 vcc, 0, v0\nv_mov_b32 v8, 0", (12, 0)),
    ],
)
@pytest.mark.parametrize("kind", ["binary", "source"])
def test_raises_registers_no_more_than_needed(target, body, wanted, kind, tmp_path):
    text = assembly_text(body, target, next_free_vgpr=8, next_free_sgpr=8)
    text = text.replace("next_free_vgpr 8", "next_free_vgpr max(8, 1) ; too few")
    (path := tmp_path / "k.s").write_text(text)
    fixed = wavetank.fix(path if kind == "source" else compile_text(text, ".s", target))
    data = compile_text(fixed.data.decode(), ".s", target) if kind == "source" else fixed.data
    kernel = CodeObject(data).kernels["k"]
    assert (fixed.findings, (kernel.vgprs, kernel.agprs)) == ([], wanted)


@pytest.mark.parametrize("version", [None, 1, 2, 3])
def test_bundles(version, tmp_path):
    sound = examples.build(rule("wait-missing").sound)
    data = containers.bundle({"gfx1151": broken_saxpy(), CodeObject(sound).target.id: sound})
    fixed = wavetank.fix(containers.compressed(data, version) if version else data)
    assert wavetank.check(fixed.data) == fixed.findings == []
    members = [entry.open().data for entry in objects.find(fixed.data)]
    assert members == [wavetank.fix(broken_saxpy()).data, sound]
    if version != 1:
        (tmp_path / "bundle").write_bytes(fixed.data)
        listed = containers.output_of(
            "clang-offload-bundler-22", "--list", "--type=o", f"--input={tmp_path}/bundle"
        )
        assert "gfx1151" in listed


def test_other_containers_are_refused_unless_sound():
    data = containers.archive({"a.o": broken_saxpy()})
    with pytest.raises(wavetank.UnsupportedError, match="--extract"):
        wavetank.fix(data)
    repaired = wavetank.fix(data, extract=True).data
    assert repaired == wavetank.fix(broken_saxpy()).data
    sound = containers.archive({"a.o": repaired})
    assert wavetank.fix(sound).data == sound


def test_damaged_files_end_in_a_result_or_an_error():
    rng, repaired = random.Random(0), 0
    seeds = [
        broken_saxpy(),
        *(examples.build(rule(name).faulty) for name in ("wait-missing", "elf-not-linked")),
    ]
    for _ in range(150):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 6)):
            data[rng.choice([rng.randrange(len(data)), -rng.randrange(1, 1200) % len(data)])] = rng.randrange(
                256
            )
        with contextlib.suppress(wavetank.Error):
            repaired += bool(wavetank.fix(bytes(data)).changes)
    assert repaired > 30
