"""Matrix instructions: MFMA, SMFMAC, WMMA and SWMMAC.

`shapes` names each operation with its sizes and types, and `layouts` says which lane and register hold each
element. `instructions` adds an instruction's modifiers to those, and asks the translator for the `Product`.
"""
