"""What a program is told when a packet fails: a status for its queue's callback, and perhaps an event."""

from typing import NamedTuple

from wavetank.findings import RULES, Error, Finding, KernelError
from wavetank.rules.launch import LAUNCH_PACKET_INVALID, LAUNCH_REGISTERS_EXCEEDED
from wavetank.rules.memory import MEMORY_READ_ONLY
from wavetank.runtime.hsa.base import first_code
from wavetank.runtime.hsa.enums import Code, EventType, FaultReason
from wavetank.runtime.hsa.structs import hsa_amd_event_t, hsa_amd_gpu_memory_fault_info_t

# Rules that hardware and runtimes report in several ways, of which the first is not the best.
_PREFERRED = {
    LAUNCH_PACKET_INVALID: Code.INVALID_PACKET_FORMAT,
    LAUNCH_REGISTERS_EXCEEDED: Code.OUT_OF_REGISTERS,
}


class Callback(NamedTuple):
    """A function of the program's, and the last argument to pass it."""

    function: int
    data: int


def invalid_packet(message: str, help: str) -> KernelError:
    return KernelError([LAUNCH_PACKET_INVALID.finding(message, help)])


def _findings(error: Error) -> list[Finding]:
    return error.findings if isinstance(error, KernelError) else []


def status_of(error: Error) -> Code:
    """For the queue's callback: that of the first finding which has one."""
    for finding in _findings(error):
        rule = RULES[finding.rule]
        if code := _PREFERRED.get(rule) or first_code(rule.statuses):
            return code
    return Code.EXCEPTION


def fault_event(error: Error, agent: int) -> hsa_amd_event_t | None:
    """For the system's event handlers, if an access to global memory went wrong."""
    for finding in _findings(error):
        if "nearest" in finding.details:
            is_read_only = finding.rule == MEMORY_READ_ONLY.id
            fault = hsa_amd_gpu_memory_fault_info_t(
                agent=agent,
                virtual_address=finding.details["address"],
                fault_reason_mask=FaultReason.READ_ONLY if is_read_only else FaultReason.PAGE_NOT_PRESENT,
            )
            return hsa_amd_event_t(event_type=EventType.MEMORY_FAULT, memory_fault=fault)
    return None
