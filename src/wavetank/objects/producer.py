"""What made a code object."""

from wavetank.objects.code_object import CodeObject


def is_from_clang(code: CodeObject) -> bool:
    """Whether clang compiled it. Hand-written assembly lacks that mark, even if clang assembled it."""
    comments = (section for section in code.elf.sections if section.name == ".comment")
    return any(b"clang version" in bytes(code.elf.contents(section)) for section in comments)
