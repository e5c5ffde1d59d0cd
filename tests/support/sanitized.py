"""Runs kernels under all checks."""

import wavetank


def findings(launch, *args, **options):
    """All that a launch reports, whether or not it fails."""
    try:
        return launch(*args, **options).findings
    except wavetank.KernelError as error:
        return error.findings


def rules(launch, *args, **options):
    return {finding.rule for finding in findings(launch, *args, **options)}
