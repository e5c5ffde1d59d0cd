"""Checks many files: finds and builds them, splits them into jobs, and runs those here or on Dask."""
