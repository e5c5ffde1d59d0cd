"""Reads a stopped wave: its registers, frames, variables and what it waits for."""
