"""Runs the wait rules, and weakens compiled kernels' waits one at a time to see which they notice."""

from pathlib import Path

from support.build import assemble_kernel, compile_text
from wavetank import analysis
from wavetank.checks import Settings, Subject
from wavetank.checks.waits.findings import check_kernel
from wavetank.isa.immediates import wait_count_fields
from wavetank.isa.waits import counters
from wavetank.objects import CodeObject

KERNELS = Path(__file__).with_name("wait_kernels.cl")


def compiled(target, level="-O2"):
    return CodeObject(compile_text(KERNELS.read_text(), ".cl", target, level, "-cl-std=CL2.0"))


def findings_in(code, name, opted_in=()):
    return list(check_kernel(Subject(code, code.kernels[name], Settings(opted_in=frozenset(opted_in)))))


def built(body, target, **options):
    """Statements may be parted by semicolons. `wait KIND N` and `load REGISTER` are spelt for the target."""
    split, gfx8 = target.startswith("gfx12"), target.startswith("gfx8")
    names = {"vm": "vmcnt", "ds": "lgkmcnt", "km": "lgkmcnt"}
    lines = []
    for line in body.replace(";", "\n").splitlines():
        match line.split():
            case ["wait", kind, count] if split:
                line = f"s_wait_{kind.replace('vm', 'load')}cnt {count}"
            case ["wait", kind, count]:
                line = f"s_waitcnt {names[kind]}({count})"
            case ["load", register]:
                line = (
                    f"flat_load_dword {register}, v[62:63]"
                    if gfx8
                    else f"global_load_dword {register}, v[62:63], off"
                )
            case ["store", register]:
                line = (
                    f"flat_store_dword v[62:63], {register}"
                    if gfx8
                    else f"global_store_dword v[62:63], {register}, off"
                )
            case ["read", register]:
                line = f"ds_read_b32 {register}, v61"
            case ["use", register]:
                line = f"v_mov_b32 v60, {register}"
        lines.append(line)
    return assemble_kernel("\n".join(lines), target, **{"lds": 4096} | options)


def findings(body, target, opted_in=(), **options):
    return findings_in(CodeObject(built(body, target, **options)), "k", opted_in)


def verdicts(body, target, **options):
    """Each finding's rule, severity and cure."""
    return [(f.rule, f.severity, f.details.get("wait")) for f in findings(body, target, **options)]


def _with_count(code, address, instruction, counter, count):
    if instruction.opcode.operation == "s_waitcnt":
        field = wait_count_fields(code.target)[counter]
        imm = instruction.fields["imm"] & ~field.mask | field.place(count)
    else:
        shift = 8 * (f"{counter}_dscnt" in instruction.opcode.operation)
        imm = instruction.fields["imm"] & ~(63 << shift) | count << shift
    data, offset = bytearray(code.data), code.file_offset(address)
    data[offset : offset + 2] = (imm & 0xFFFF).to_bytes(2, "little")
    return CodeObject(bytes(data))


def _guarded(graph, block, position, counter):
    """The next instruction, and an operation on the counter that it shares a register with, if there is one.

    This knows nothing of order or counts: it looks back along every path as far as a wait for zero.
    """
    model = counters(graph.target)
    later = block.instructions[position:] + [i for after in block.successors[:1] for i in after.instructions]
    user = next((i for i in later if i.reads | i.writes), None)
    if user is None:
        return None, None
    pending, seen = [(block, position)], set()
    for at, stop in pending:
        for earlier in reversed(at.instructions[:stop]):
            shared = (
                earlier.reads & user.writes
                if counter == "xcnt"
                else earlier.writes & (user.reads | user.writes)
            )
            if shared and counter in earlier.opcode.traits:
                return user, earlier
            if model.waits(earlier).get(counter) == 0:
                break
        else:
            pending += [(b, len(b.instructions)) for b in at.predecessors if b not in seen]
            seen.update(at.predecessors)
    return user, None


def _excuse(graph, block, position, counter, deletion_caught):
    """Why a weaker wait may be enough."""
    user, operation = _guarded(graph, block, position, counter)
    if operation is None:
        return "guards no register"
    if deletion_caught:
        return "compiler waited for more than it had to"
    kinds = user.opcode.traits & operation.opcode.traits & {"ds", "vmem"}
    if kinds and not user.reads & ~user.merges & operation.writes:
        return "overwritten in order"
    if counter == "xcnt":
        return "implied by another wait"
    if (
        "flat" in operation.opcode.traits
        and not graph.target.has("flat-global-insts")
        and counter == "lgkmcnt"
    ):
        return "gfx8 flat, which may be global"
    return "unexplained"


def mutants(code, name, choose=list):
    """Yields each mutant's description and outcome: error, warning, or the reason that it survived."""
    graph, model = analysis.graph(code, code.kernels[name]), counters(code.target)
    known = {(f.rule, f.address) for f in findings_in(code, name)}
    sites = [
        (block, position, counter, count)
        for block in graph.blocks
        for position, instruction in enumerate(block.instructions)
        if "imm" in instruction.fields
        for counter, count in model.waits(instruction).items()
    ]
    for block, position, counter, count in choose(sites):
        address, caught = block.addresses[position], False
        for weaker in dict.fromkeys((model.limits[counter], count + 1)):
            mutant = _with_count(code, address, block.instructions[position], counter, weaker)
            new = [f for f in findings_in(mutant, name) if (f.rule, f.address) not in known]
            outcome = min((f.severity for f in new if f.rule != "wait-counter-overflow"), default=None)
            what = f"{name} at {address:#x}: {counter} {count} to {weaker}"
            yield what, outcome or _excuse(graph, block, position, counter, caught)
            caught = bool(outcome)
