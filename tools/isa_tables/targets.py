"""Writes the tables of targets and of their features."""

import subprocess

from dump import BANNER

E_FLAGS = 48  # its offset in an ELF header

# Each family shares an opcode table. A target belongs to the first whose feature it has.
FAMILIES = {
    "gfx1250": "gfx1250-insts",
    "gfx12": "gfx12-insts",
    "gfx11": "gfx11-insts",
    "gfx10": "gfx10-insts",
    "gfx942": "gfx940-insts",
    "gfx90a": "gfx90a-insts",
    "gfx9": "gfx9-insts",
    "gfx8": "gfx8-insts",
}

# Versions as in TargetParser.cpp; members as in the generic processor table of AMDGPUUsage.rst.
GENERIC = {
    "gfx9-generic": ("9.0.0", "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c"),
    "gfx9-4-generic": ("9.4.0", "gfx942 gfx950"),
    "gfx10-1-generic": ("10.1.0", "gfx1010 gfx1011 gfx1012 gfx1013"),
    "gfx10-3-generic": ("10.3.0", "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036"),
    "gfx11-generic": ("11.0.3", "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153"),
    "gfx12-generic": ("12.0.0", "gfx1200 gfx1201"),
}


def family_of(features):
    return next(family for family, feature in FAMILIES.items() if feature in features)


def canonical(dump):
    """Features by target, without old names such as fiji."""
    found = {name: features for name, features in dump.processors.items() if name.startswith("gfx")}
    return dict(sorted(found.items(), key=lambda item: ([*map(int, version(item[0]).split("."))], item[0])))


def version(name):
    return GENERIC[name][0] if name in GENERIC else f"{name[3:-2]}.{int(name[-2], 16)}.{int(name[-1], 16)}"


def mach(name):
    """The machine number that the assembler puts in e_flags."""
    command = ["llvm-mc-22", "-triple=amdgcn-amd-amdhsa", f"-mcpu={name}", "-filetype=obj"]
    return subprocess.run(command, input=b"", capture_output=True, check=True).stdout[E_FLAGS]


def targets_table(dump):
    machs = {name: mach(name) for name in dump.processors}
    lines = [BANNER, "# target, e_flags machine, family, version, its generic target, old names\n"]
    for name, features in canonical(dump).items():
        generic = next((key for key, (_, members) in GENERIC.items() if name in members.split()), "-")
        aliases = sorted(other for other in machs if machs[other] == machs[name] and other != name)
        row = f"{name:16}{machs[name]:#04x}  {family_of(features):9}{version(name):8}{generic:17}"
        lines.append((row + " ".join(aliases)).rstrip() + "\n")
    return "".join(lines)


def features_table(dump):
    targets = canonical(dump)
    lines = [BANNER, "# feature, the targets that have it\n"]
    for feature in sorted({record["Name"] for record in dump.instances("SubtargetFeature")} - {""}):
        lines.append(" ".join([feature, *(name for name in targets if feature in targets[name])]) + "\n")
    return "".join(lines)
