"""Dependencies that hardware does not check, so that code must keep the two instructions apart.

Each hazard is one row (see `rows`): a trigger, a victim, the distance needed between them, a cure, a source
and an example. Rows are grouped by the generation that brought them, and written in the terms of `parties`.
This package only states them: the static checks search a kernel for them.
"""

from wavetank.isa.hazards import forwarding, gcn, gfx10, gfx11, gfx12, gfx908, mfma
from wavetank.isa.hazards.cures import Cure
from wavetank.isa.hazards.rows import UNLINKED, Clock, Counted, Doubt, Hazard, Latched, Pair, Side

HAZARDS = {
    row.name: row for table in (gcn, forwarding, gfx908, mfma, gfx10, gfx11, gfx12) for row in table.ROWS
}

__all__ = ["HAZARDS", "UNLINKED", "Clock", "Counted", "Cure", "Doubt", "Hazard", "Latched", "Pair", "Side"]
