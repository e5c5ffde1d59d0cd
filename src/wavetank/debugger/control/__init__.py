"""Decides where to stop: breakpoints, watchpoints and the goals of stepping."""
