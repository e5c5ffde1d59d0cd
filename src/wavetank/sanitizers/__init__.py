"""Run-time checks. They are plugins of the engine, and compile their checks into kernels."""
