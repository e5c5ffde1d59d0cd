"""The values of SDWA's fields."""

# src0_sel, src1_sel and dst_sel number four bytes, then two words, and then this.
WHOLE_DWORD = 6

# dst_unused says what becomes of the rest of the destination. Zero pads it with zeros.
SIGN_EXTEND = 1
PRESERVE = 2
