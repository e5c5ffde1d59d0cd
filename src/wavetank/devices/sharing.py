"""Whether the workgroups of several kernels fit on a device at once."""

from collections.abc import Sequence

from wavetank.devices.residency import Fit, vgpr_file, waves_allowed
from wavetank.rounding import round_up

_RESOURCES = 5  # as many as `_shares` gives
_ROUNDING = 1e-9  # so that shares which add up to exactly a whole site do fit


def _shares(fit: Fit) -> list[float]:
    """The part of each of a site's resources that one workgroup takes."""
    device = fit.device
    kernel = fit.resources
    allowed = waves_allowed(device, kernel)
    per_simd = fit.waves_per_group / fit.simds
    file, granule = vgpr_file(device, kernel)
    vgprs = round_up(max(kernel.vgprs, 1), granule) / file
    lds = round_up(kernel.lds + fit.shared_mem, device.lds_granule) / (device.lds * fit.simds // device.simds)
    sgprs = 1 / allowed["sgprs"] if "sgprs" in allowed else 0
    barriers = 1 / fit.limits["barriers"] if "barriers" in fit.limits else 0
    return [per_simd / device.wave_slots, per_simd * vgprs, per_simd * sgprs, lds, barriers]


def fit_together(residents: Sequence[tuple[Fit, int]]) -> bool:
    """Takes each kernel's fit and its number of workgroups, in the order that they were dispatched.

    Each kernel's workgroups spread evenly over the sites that have room for them.
    """
    sites = min(fit.sites for fit, _ in residents)
    if sum(count for _, count in residents) <= sites:
        return True
    import numpy as np

    free = np.ones((sites, _RESOURCES))
    for fit, count in residents:
        # Where some kernels take WGPs and others single units, sites are WGPs.
        shares = np.array(_shares(fit)) * sites / fit.sites
        needed = shares > 0
        room = ((free[:, needed] + _ROUNDING) // shares[needed]).min(axis=1)  # workgroups, on each site
        if room.sum() < count:
            return False
        # They go round the sites. All rounds but the last are whole, and that one picks the emptiest sites.
        level = next(n for n in range(1, count + 2) if np.minimum(room, n).sum() >= count)
        taken = np.minimum(room, level - 1)
        emptiest = [site for site in np.argsort(-free.sum(axis=1), kind="stable") if room[site] >= level]
        taken[emptiest[: int(count - taken.sum())]] += 1
        free -= taken[:, None] * shares
    return True
