"""The values of DPP's control field, which says what lane each lane reads. A row is sixteen lanes."""

QUAD_PERMUTATIONS = range(0x100)  # two bits for each lane of a group of four

# These have a count or a place in their low four bits.
ROW_SHL = 0x100
ROW_SHR = 0x110
ROW_ROR = 0x120
ROW_SHARE = 0x150  # row_newbcast on CDNA
ROW_XMASK = 0x160

ROW_MIRROR = 0x140
ROW_HALF_MIRROR = 0x141

# These cross rows, and are gone from gfx10 on.
WAVE_SHL = 0x130
WAVE_ROL = 0x134
WAVE_SHR = 0x138
WAVE_ROR = 0x13C
ROW_BCAST_15 = 0x142
ROW_BCAST_31 = 0x143

EVERY = 0b1111  # of row_mask and bank_mask
