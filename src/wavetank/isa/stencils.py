"""Prints new encodings from the pieces of ones already printed, several times faster than decoding them.

An operand's text depends only on the bits under its slot's mask, and the rest only on the form's fields.
"""

from collections import defaultdict

from wavetank.isa.forms import Form
from wavetank.isa.instruction import Instruction
from wavetank.isa.printer import text_parts
from wavetank.isa.targets import Target


class Stencils:
    def __init__(self, target: Target) -> None:
        self._target = target
        # A format string, and for each of its holes a mask and the text by the bits under that mask.
        self._stencils: dict[Form, tuple[str, list[tuple[int, dict[int, str]]]]] = {}
        self._texts: dict[object, dict[int, str]] = defaultdict(dict)

    def clear(self) -> None:
        self._stencils.clear()
        self._texts.clear()

    def text(self, forms: tuple[Form, ...], word: int) -> str | None:
        """None unless every piece has been seen before."""
        found = ""
        try:
            for form in forms:
                pattern, holes = self._stencils[form]
                if word & form.unused != form.filler:
                    return None
                pieces = []
                for mask, texts in holes:  # quicker than a comprehension, for so few
                    pieces.append(texts[word & mask])
                found = f"{found} :: {pattern % tuple(pieces)}" if found else pattern % tuple(pieces)
        except KeyError:
            return None
        return found

    def learn(self, forms: tuple[Form, ...], word: int, instruction: Instruction) -> None:
        """Takes the pieces of an instruction that has no stray bits."""
        form = forms[0]
        if form.reshaped or instruction.size != form.layout.size:  # a literal is not under any mask
            return
        if "image" in form.opcode.traits:  # its address operands are printed as one list
            return
        for form, half in zip(forms, (instruction, instruction.partner), strict=False):
            assert half is not None
            operands, modifiers = text_parts(half, self._target)
            if form not in self._stencils:
                self._stencils[form] = self._cut(form)
            for (mask, texts), piece in zip(self._stencils[form][1], [*operands, modifiers], strict=True):
                texts[word & mask] = piece

    def _cut(self, form: Form) -> tuple[str, list[tuple[int, dict[int, str]]]]:
        syntax = form.opcode.syntax
        slots = {slot.role: slot for slot in form.slots}
        holes: list[tuple[int, dict[int, str]]] = []
        for role, _, style in (item.partition(":") for item in syntax.operands):
            if role == "off":
                holes.append((0, {}))
            elif role not in slots:
                holes.append((form.field_mask, {}))
            elif style.startswith("mix"):  # its modifiers are among the fields
                holes.append((slots[role].mask | form.field_mask, {}))
            else:
                holes.append((slots[role].mask, self._texts[slots[role]]))
        # Hints are named by what the instruction does, and DPP controls are checked by its operands' width.
        shared = form.layout, syntax.modifiers, form.field_mask, form.opcode.traits, form.filler
        pattern = f"{syntax.name} {', '.join(['%s'] * len(holes))}".rstrip() + "%s"
        return pattern, [*holes, (form.field_mask, self._texts[shared])]
