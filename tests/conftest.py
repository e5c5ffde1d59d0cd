import os
import signal
import tempfile


def pytest_addoption(parser):
    parser.addoption(
        "--compiled",
        action="store_true",
        help="Compile all code. Most tests' kernels are otherwise interpreted.",
    )


def pytest_configure(config):
    """Keep tests away from the user's cache and ROCm. Workers and later runs share one cache."""
    if config.getoption("compiled"):
        from wavetank.jit import program

        program.BREAK_EVEN = 0
    if hasattr(config, "cache"):
        # Apart, because a kernel starts with whatever has been compiled for it before.
        folder = config.cache.mkdir("wavetank-compiled" if config.getoption("compiled") else "wavetank")
    else:
        temporary = tempfile.TemporaryDirectory()
        config.add_cleanup(temporary.cleanup)
        folder = temporary.name
    # A background job inherits an ignored SIGINT, and so would the programs whose Ctrl-C is tested.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["WAVETANK_CACHE"] = str(folder)
    os.environ["TRITON_CACHE_DIR"] = f"{folder}/triton"
    os.environ["WAVETANK_ROCM"] = "off"
    for name in ("WAVETANK_AUTOTUNE", "WAVETANK_CLANG", "WAVETANK_DEVICE_LIBS"):
        os.environ.pop(name, None)
