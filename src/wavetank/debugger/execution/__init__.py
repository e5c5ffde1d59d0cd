"""Runs the debugged program through the engine, and keeps the history that lets it run backwards."""
