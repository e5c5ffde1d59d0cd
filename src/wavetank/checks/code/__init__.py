"""The checks of instructions, their registers and their jumps, other than waits and hazards."""
