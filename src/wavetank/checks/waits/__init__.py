"""The rules about memory operations that are not waited for, on top of `analysis.waits`."""
