"""ELF's and ar's records and numbers agree with the C library's headers."""

import re
import struct

import pytest
from support.headers import evaluate

from wavetank.objects import containers, debug, elf, symbols

HEADERS = ["elf.h", "ar.h"]


def offsets(layout):
    """Of each value that a struct.Struct unpacks. Ours have no implied padding."""
    found = []
    position = 0
    for count, code in re.findall(r"(\d*)([a-zA-Z])", layout.format):
        pieces = [count + code] if code in "sx" else [code] * int(count or 1)
        for piece in pieces:
            if code != "x":
                found.append(position)
            position += struct.calcsize(f"<{piece}")
    return found


def test_numbers():
    ours = {
        name: value
        for module in (elf, symbols)
        for name, value in vars(module).items()
        if re.match("(EM|ET|PT|PF|SHT|SHF|SHN|DT)_", name)
    }
    assert len(ours) > 30
    assert evaluate(list(ours), HEADERS, "/usr/include") == list(ours.values())


@pytest.mark.parametrize(
    ("layout", "c_type", "fields"),
    [
        (
            elf.HEADER,
            "Elf64_Ehdr",
            "e_ident e_ident[EI_CLASS] e_ident[EI_DATA] e_ident[EI_VERSION] e_ident[EI_OSABI]"
            " e_ident[EI_ABIVERSION] e_type e_machine e_version e_entry e_phoff e_shoff e_flags e_ehsize"
            " e_phentsize e_phnum e_shentsize e_shnum e_shstrndx",
        ),
        (
            elf.SECTION,
            "Elf64_Shdr",
            "sh_name sh_type sh_flags sh_addr sh_offset sh_size sh_link sh_info sh_addralign sh_entsize",
        ),
        (elf.SEGMENT, "Elf64_Phdr", "p_type p_flags p_offset p_vaddr p_paddr p_filesz p_memsz p_align"),
        (elf.NOTE, "Elf64_Nhdr", "n_namesz n_descsz n_type"),
        (symbols.SYMBOL, "Elf64_Sym", "st_name st_info st_other st_shndx st_value st_size"),
        # We read r_info as its two halves.
        (symbols.RELA, "Elf64_Rela", "r_offset r_info r_info+4 r_addend"),
        (symbols.REL, "Elf64_Rel", "r_offset r_info r_info+4"),
        (symbols.DYNAMIC, "Elf64_Dyn", "d_tag d_un"),
        (debug.COMPRESSION, "Elf64_Chdr", "ch_type ch_size"),
        (containers.MEMBER, "struct ar_hdr", "ar_name ar_size ar_fmag"),
    ],
    ids=lambda value: value if str(value).startswith(("Elf", "struct ar")) else "",
)
def test_records(layout, c_type, fields):
    parts = (field.partition("+") for field in fields.split())
    expressions = [f"offsetof({c_type}, {name}){plus}{more}" for name, plus, more in parts]
    theirs = evaluate([*expressions, f"sizeof({c_type})"], HEADERS, "/usr/include")
    assert theirs == [*offsets(layout), layout.size]
