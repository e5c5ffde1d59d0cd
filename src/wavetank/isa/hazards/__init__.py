"""Dependencies that hardware does not check, so that code must keep the two instructions apart."""

from wavetank.isa.hazards import forwarding, gcn, gfx10, gfx11, gfx12, gfx908, mfma
from wavetank.isa.hazards.cures import Cure
from wavetank.isa.hazards.rows import UNLINKED, Clock, Counted, Doubt, Hazard, Latched, Pair, Side

HAZARDS = {
    row.name: row for table in (gcn, forwarding, gfx908, mfma, gfx10, gfx11, gfx12) for row in table.ROWS
}

__all__ = ["HAZARDS", "UNLINKED", "Clock", "Counted", "Cure", "Doubt", "Hazard", "Latched", "Pair", "Side"]
