"""Memory instructions.

A definition works out each lane's address and data, and asks for the access as a `Routine` (see `access`).
The translator's routine then checks the bounds and moves the bytes.
"""
