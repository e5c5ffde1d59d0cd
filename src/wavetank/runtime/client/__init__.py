"""The user's program, seen from outside.

`program` starts it, and `signals` passes signals on to it. `process` reads and writes its memory and what
/proc says of it. `sites` finds the source line of a call, and `callers` whether a call's status is looked at.
`thread` says what a thread that is in a call can be asked to do.
"""
