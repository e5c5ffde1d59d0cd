"""Instructions that the target lacks or does not allow, and jumps that miss them."""

from wavetank.findings import Example, Rule, statuses

# Where control goes.

ISA_ILLEGAL_INSTRUCTION = Rule(
    id="isa-illegal-instruction",
    severity="error",
    fatal=True,
    summary="A wave can reach something that is not an instruction",
    explanation="The word is no instruction on this target, or is one that exists only to be illegal. "
    "Usually the code was built for another target, or control ran into data or padding. Words that no path "
    "reaches are not checked.",
    hardware=f"the queue aborts with {statuses.ILLEGAL_INSTRUCTION}",
    statuses=(statuses.ILLEGAL_INSTRUCTION.name,),
    faulty=Example(".long 0xffffffff"),
    sound=Example("s_branch over\n.long 0xffffffff\nover:"),
)
ISA_JUMP_OUTSIDE_CODE = Rule(
    id="isa-jump-outside-code",
    severity="error",
    fatal=True,
    summary="A wave can leave the code",
    explanation="A branch, call or return goes to an address that holds no code, or the wave runs past the "
    "last instruction. A null function pointer, an undefined function, a clobbered return address and a "
    "missing `s_endpgm` all do this.",
    hardware="a memory access fault or an illegal instruction",
    statuses=(statuses.ILLEGAL_INSTRUCTION.name, *statuses.PAGE_FAULTS),
    faulty=Example("s_branch 1000"),
    sound=Example("s_branch done\ndone:"),
)
ISA_BRANCH_INTO_INSTRUCTION = Rule(
    id="isa-branch-into-instruction",
    severity="error",
    summary="A branch lands in the middle of an instruction",
    explanation="A branch's offset counts dwords from the instruction after it, and instructions have one to "
    "five dwords, literals included. The wave would run the rest of the instruction as if it were a new one.",
    hardware=f"wrong results, or {statuses.ILLEGAL_INSTRUCTION}",
    statuses=(statuses.ILLEGAL_INSTRUCTION.name,),
    faulty=Example("s_cmp_eq_u32 s2, 0\ns_cbranch_scc1 1\ns_mov_b32 s4, 0x12345678"),
    sound=Example("s_cmp_eq_u32 s2, 0\ns_cbranch_scc1 2\ns_mov_b32 s4, 0x12345678"),
)

# Operands.

ISA_REGISTER_MISALIGNED = Rule(
    id="isa-register-misaligned",
    severity="error",
    summary="A register tuple starts at a register that its size does not allow",
    explanation="A pair of SGPRs starts at an even one, and a larger tuple at a multiple of 4. On gfx90a, "
    "gfx942, gfx950 and gfx1250, tuples of VGPRs and AGPRs start at an even register too. Assemblers refuse "
    "others, but a compiler that writes its own encodings can emit them.",
    hardware="other registers are used than those named, with no error",
    faulty=Example(".long 0xbe850100  // s_mov_b64 s[5:6], s[0:1]"),
    sound=Example(".long 0xbe860100  // s_mov_b64 s[6:7], s[0:1]"),
)
ISA_CONSTANT_BUS_EXCEEDED = Rule(
    id="isa-constant-bus-exceeded",
    severity="error",
    summary="A vector instruction reads more scalar values than it can",
    explanation="SGPRs and literals reach the vector ALU over one bus, which carries one value for each "
    "instruction, or two from gfx10 (but one for 64-bit shifts). A mask or carry in VCC counts, and inline "
    "constants do not.",
    hardware="an operand has the wrong value, with no error",
    faulty=Example(".long 0xd1010001, 0x200  // v_add_f32_e64 v1, s0, s1"),
    sound=Example(".long 0xd1010001, 0x000  // v_add_f32_e64 v1, s0, s0"),
)
ISA_DUAL_ISSUE_BANK_CONFLICT = Rule(
    id="isa-dual-issue-bank-conflict",
    severity="error",
    summary="The two halves of a dual instruction read from one VGPR bank",
    explanation="A VGPR's bank is its number modulo 4. The two first sources of a VOPD pair must be in "
    "different banks, and so must the two second ones. Hardware does not check.",
    hardware="an operand has the wrong value, with no error",
    faulty=Example(
        ".long 0xc9080300, 0x08080504  // v_dual_add_f32 v8, v0, v1 :: v_dual_add_f32 v9, v4, v2", "gfx1100"
    ),
    sound=Example(
        ".long 0xc9080300, 0x08080505  // v_dual_add_f32 v8, v0, v1 :: v_dual_add_f32 v9, v5, v2", "gfx1100"
    ),
)
