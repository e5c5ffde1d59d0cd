"""`exec` as a process: how programs reach it, what it prints and writes, and its exit status."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.hip_programs import DEBIAN_HIP, EXEC, build, libraries, passes, run
from support.tools import need_file, need_program

from wavetank.cli.exec import command
from wavetank.findings import InputError
from wavetank.runtime import forwarder, server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="exec needs Linux")

ALLOCATE = "import ctypes as c; print(c.CDLL({!r}).hipMalloc(c.byref(c.c_void_p()), c.c_size_t(16)))"
USES_HIP = """
    int hipMalloc(void **, unsigned long), hipMemset(void *, int, unsigned long), hipDeviceSynchronize(void);
    int main(void) {
        char *x;
        if (hipMalloc((void **)&x, 1 << 20) || hipMemset(x, 7, 1 << 20) || hipDeviceSynchronize()) return 9;
        return x[1000] != 7;
    }"""


def program():
    return build("process.hip")


def shell(script, *options, **environment):
    """`$0` is the program."""
    return run("sh", "-c", script, program(), options=options, **environment)


def compiled(folder, source, *flags):
    (folder / "host.c").write_text(source)
    subprocess.run([need_program("cc"), folder / "host.c", *flags, "-o", folder / "host"], check=True)
    return folder / "host"


# Reaching wavetank


def test_every_way_of_finding_the_runtime_leads_to_ours(tmp_path):
    real = need_file(DEBIAN_HIP)
    pinned = compiled(tmp_path, USES_HIP, real, f"-Wl,--disable-new-dtags,-rpath,{Path(real).parent}")
    (tmp_path / "libamdhip64-0a1b2c3d.so.6").symlink_to(real)
    python = shlex.quote(sys.executable)
    scripts = {
        "absolute.py": ALLOCATE.format(str(real)),
        "wheel.py": ALLOCATE.format(str(tmp_path / "libamdhip64-0a1b2c3d.so.6")),
        "clean.py": f"import subprocess; print(subprocess.call({str(pinned)!r}, env={{}}))",
    }
    for name, text in scripts.items():
        (tmp_path / name).write_text(text)
    lines = [f"{prefix} {pinned}; echo $?" for prefix in ("", "LD_LIBRARY_PATH=/nowhere", "env -i")]
    lines += [f"{python} -S {tmp_path / name}" for name in scripts]
    done = shell("\n".join(lines))
    assert done.out.split() == ["0"] * len(lines), done.err


def test_every_way_of_starting_a_child_keeps_our_variables(tmp_path):
    source = r"""
        #define _GNU_SOURCE
        #include <fcntl.h>
        #include <spawn.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #define CHILD(call) if (!fork()) { clearenv(); call; wait(0); _exit(0); } wait(0)
        int main(void) {
            char *show = "echo ${WAVETANK_SERVER:+kept}$OWN", *words[] = {"sh", "-c", show, 0};
            char *own[] = {"OWN=!", 0};
            CHILD(execv("/bin/sh", words));
            CHILD(execvp("sh", words));
            CHILD(execl("/bin/sh", "sh", "-c", show, NULL));
            CHILD(execlp("sh", "sh", "-c", show, NULL));
            CHILD(system(show));
            CHILD(pclose(popen(show, "w")));
            CHILD(execve("/bin/sh", words, own));
            CHILD(execvpe("sh", words, own));
            CHILD(execle("/bin/sh", "sh", "-c", show, NULL, own));
            CHILD(fexecve(open("/bin/sh", O_RDONLY), words, own));
            CHILD(posix_spawn(0, "/bin/sh", 0, 0, words, own));
            CHILD(posix_spawnp(0, "sh", 0, 0, words, own));
        }"""
    assert passes(compiled(tmp_path, source)).split() == 6 * ["kept"] + 6 * ["kept!"]


def test_a_library_with_much_thread_local_storage_still_loads(tmp_path):
    library = (
        '__thread char big[40000] __attribute__((tls_model("initial-exec"))); int get() { return big[9]; }'
    )
    compiled(tmp_path, library, "-shared", "-fPIC").rename(tmp_path / "libbig.so")
    main = "int get(), puts(); int main(int count, char **words) { puts(words[2]); return get(); }"
    assert passes(compiled(tmp_path, main, tmp_path / "libbig.so"), "", "two words") == "two words\n"


def test_the_programs_heap_is_where_it_would_be_without_us(tmp_path):
    source = (
        "void *malloc(unsigned long), *sbrk(long); int main() { void *x = malloc(8); return x > sbrk(0); }"
    )
    passes(compiled(tmp_path, source))


def test_a_cache_with_an_odd_name_may_be_deleted_during_the_run(tmp_path):
    cache = tmp_path / "job:1 of 2"
    host = compiled(tmp_path, USES_HIP, f"-L{libraries()}", "-lamdhip64")
    passes("sh", "-c", 'rm -r "$WAVETANK_CACHE"; "$0"', host, WAVETANK_CACHE=str(cache))


def test_damaged_libraries_are_replaced(tmp_path, monkeypatch):
    apis = server.apis()
    built = forwarder.libraries.build(apis)
    monkeypatch.setenv("WAVETANK_CACHE", str(tmp_path))
    folder = forwarder.libraries.install(built, apis, cleanup=None)
    (folder / "libamdhip64.so").write_bytes(built["libamdhip64.so"][:5000])
    (folder / "libamdhip64.so.6").unlink()
    (folder / "libamdhip64.so.6").write_bytes(b"junk")
    assert forwarder.libraries.install(built, apis, cleanup=None) == folder
    assert (folder / "libamdhip64.so.6").read_bytes() == built["libamdhip64.so"]


def test_a_child_that_has_gpu_code_and_never_calls_us_fails_the_run(tmp_path):
    embeds = f'__asm__(".section .rodata; .incbin \\"{program()}\\"; .text"); int main(void) {{ return 0; }}'
    done = shell(f'"$0" sound; {compiled(tmp_path, embeds)}')
    assert done.status == 2
    assert "host has GPU code, but never called" in done.err


def test_a_run_with_no_kernel_says_so_and_can_be_denied():
    assert run("true")[:3] == (0, "", "wavetank: no kernel ran\n")
    assert run("true", options=["--deny", "unanalysed"]).status == 1


def test_a_kernel_name_that_matches_nothing_fails():
    done = run(program(), "sound", options=["-k", "fill", "-k", "flil"])
    assert (done.status, done.err.count("no kernel that ran is named")) == (2, 1)


# Addresses


def test_processes_that_have_different_addresses_free():
    assert shell('"$0" sound && "$0" crowded && ulimit -v 4000000 && "$0" sound')[:3] == (0, "", "")


@pytest.mark.parametrize("sanitizer", ["thread", "address"])
def test_sanitized_programs(sanitizer, tmp_path):
    need_file(f"/usr/lib/x86_64-linux-gnu/lib{sanitizer[0]}san.so.{2 if sanitizer == 'thread' else 8}")
    host = compiled(tmp_path, USES_HIP, f"-fsanitize={sanitizer}", f"-L{libraries()}", "-lamdhip64")
    passes(need_program("setarch"), "-R", host)  # older sanitizers fail under newer kernels' randomisation


# The host's own accesses


def test_the_host_initialises_device_memory_by_any_means():
    passes(program(), "host_writes", options=["--checks", "all"])


def test_a_write_to_one_allocation_does_not_initialise_another():
    assert run(program(), "host_writes_another", options=["--checks", "all"]).rules == ["uninit-stored"]


@pytest.mark.parametrize("scenario", ["shared_file", "shared_read_only"])
def test_a_registered_file_stays_shared(scenario):
    passes(program(), scenario)


def test_anonymous_memory_stays_shared_or_is_refused():
    is_privileged = os.path.exists(next(Path("/proc/self/map_files").iterdir()))  # noqa: PTH110
    done = run(program(), "shared_anonymous")
    assert done[:2] == (0, "hipSuccess\n" if is_privileged else "hipErrorNotSupported\n")
    assert is_privileged or "memfd_create" in done.err


def test_a_range_that_is_partly_shared_is_refused():
    done = run(program(), "partly_shared")
    assert done.status == 0
    assert "register each mapping apart" in done.err


@pytest.mark.parametrize("scenario", ["alarm", "timer", "child_signals"])
def test_a_wait_that_a_signal_handler_ends_is_no_deadlock(scenario):
    assert run(program(), scenario)[:2] == (0, "hipSuccess\n")


@pytest.mark.parametrize("scenario", ["no_alarm", "spent_alarm"])
def test_a_handler_that_nothing_will_run_hides_no_deadlock(scenario):
    assert run(program(), scenario).rules == ["deadlock-endless-wait"]


def test_registering_a_busy_page_loses_no_write():
    passes(program(), "busy_page")


# Ending


@pytest.mark.parametrize(
    ("scenario", "checks", "status"),
    [
        ("sound_then_exit", "default", 0),
        ("overrun_then_exit", "default", 1),
        ("unset_then_exit", "all", 1),
        ("endless_then_exit", "default", 2),
    ],
)
def test_kernels_are_checked_after_an_abrupt_exit(scenario, checks, status):
    done = run(program(), scenario, options=["--checks", checks])
    assert done.status == status, done.err


def test_a_process_that_outlives_the_program():
    done = shell('{ "$0" linger 2>/dev/null & echo $!; } | head -2')
    os.kill(int(min(done.out.split())), signal.SIGKILL)
    assert done.status == 2
    assert "process was still using the device when the program ended" in done.err


def test_ctrl_c_ends_a_kernel_that_the_program_cannot_leave():
    line = [*EXEC, "--", program(), "endless"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as running:
        assert running.stdout.readline() == "launched\n"
        running.send_signal(signal.SIGINT)
        _, err = running.communicate(timeout=60)
    assert running.returncode == 1
    assert "error[wait-missing" in err and "cancelled" in err and "Traceback" not in err


# Choosing findings


def test_the_program_goes_on_after_an_error_unless_told_to_stop():
    whole = run(program(), "two_errors")
    assert (whole.status, whole.out, len(whole.rules)) == (1, "went on\n", 2)
    stopped = run(program(), "two_errors", options=["--stop-at-first-error"])
    assert (stopped.status, stopped.out, stopped.rules) == (1, "", whole.rules[:1])


def test_checks_baseline_and_ignore_cover_kernels_and_refused_launches(tmp_path):
    baseline, link = tmp_path / "known.json", tmp_path / "link"
    link.symlink_to(program())
    check = [sys.executable, "-m", "wavetank", "check", "-j1", "--write-baseline", baseline, link]
    subprocess.run(check, check=True, capture_output=True)
    done = run(program(), "two_errors", options=["--baseline", baseline, "--ignore", "launch,memory-leak"])
    assert (done.status, done.err) == (0, "")


def test_a_run_writes_a_baseline_that_accepts_it(tmp_path):
    for option in ("--write-baseline", "--baseline"):
        done = run(program(), "two_errors", options=[option, tmp_path / "known.json"])
        assert (done.status, done.findings) == (0, []), done.err


def test_leaks_take_one_line_unless_asked_for():
    brief = run(program(), "leaks")
    assert brief.err.startswith("wavetank: leak of 228 bytes in 3 allocations") and brief.err.count("\n") == 1
    assert sum(finding["details"]["bytes"] for finding in brief.findings) == 228
    listed = run(program(), "leaks", options=["--select", "default,memory-leak"])
    assert listed.err.count("note[memory-leak]") == len(brief.findings) > 1


# Output


def test_a_kernel_cannot_forge_a_finding_but_a_pipe_gets_its_exact_bytes():
    done = shell('"$0" print; "$0" print >&2')
    assert done.out == "\x1b[2Jtext\nerror[forged]: by a kernel\n"
    assert done.err == "\\x1b[2Jtext\nerror\\[forged]: by a kernel\n"


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--report app ./app", "would replace the program"),
        ("--trace notes.json true", "is not a trace"),
        ("--report notes.json true", "is not a wavetank report"),
        ("--report new.json ./app --output=./new.json", "or an argument of it"),
        ("--capture empty ./app empty", "or an argument of it"),
        ("--report new.json --trace ./new.json true", "both name"),
        ("--report new.json --write-baseline new.json true", "both name"),
    ],
)
def test_outputs_replace_nothing_else(words, reason, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = {"app": "#!/bin/sh\n", "notes.json": '{"mine": 1}', "empty": ""}
    for name, text in before.items():
        Path(name).write_text(text)
    Path("app").chmod(0o755)
    with pytest.raises(InputError, match=reason):
        command.main(words.split(), standalone_mode=False)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("report", ["out.json", "out.sarif"])
def test_outputs_replace_earlier_ones(report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert command.main(["--report", report, "--trace", "trace.json", "true"], standalone_mode=False) == 0
    assert json.loads(Path(report).read_text())
