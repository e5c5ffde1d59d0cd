import json
import os
import subprocess

import dap
import numpy as np
import pytest
from click.testing import CliRunner
from dap.base import ErrorResponse
from support import hip_programs, manual
from support.build import source_file
from support.debugging import DEBUG, SOURCE, command_line, expected, line
from support.tools import ROOT

from wavetank.cli import main


def batch(arguments, *commands):
    return CliRunner().invoke(main, ["debug", "--batch", *(f"-ex={each}" for each in commands), *arguments])


def test_commands_and_files_run_in_order(tmp_path):
    (script := tmp_path / "commands").write_text("\ufeff# a comment\r\necho b\r\n")
    done = CliRunner().invoke(
        main, ["debug", *command_line(), "-ex", "echo a", "-x", str(script), "-ex", "echo c", "--batch"]
    )
    assert (done.exit_code, done.output) == (0, "abc")
    assert batch(command_line(), "p nothing").exit_code == 2
    assert batch([*command_line()[:-3], "f32[10]", "f32[384]", "300"], "run").exit_code == 1


def test_the_prompt_in_a_terminal(tmp_path):
    pexpect = pytest.importorskip("pexpect")
    environment = os.environ | {
        "XDG_STATE_HOME": str(tmp_path),
        "TERM": "xterm",
        "PROMPT_TOOLKIT_NO_CPR": "1",
    }
    child = pexpect.spawn(
        DEBUG[0], [*DEBUG[1:], *command_line()], env=environment, encoding="utf-8", timeout=80
    )

    def type(keys, *answers):
        child.expect_exact("(wavetank)")
        child.send(keys)
        for answer in answers:
            child.expect_exact(answer)

    type("tbre\t k\r", "Temporary breakpoint 1 at")
    type("r\r", "hit Temporary breakpoint 1, with lanes [0-63]", "// index")
    type("n\r", "// pair")
    type("\r", "// fill")
    type("p threadI\t.x + 40\r", "$1 = 40")
    type("\x1b[A\r", "$2 = 40")
    type("half a line\x03", "Quit")
    type("help rc\r", "Run backwards")
    type("\x04")
    child.expect(pexpect.EOF)
    assert child.wait() == 0
    assert "p threadIdx.x + 40" in (tmp_path / "wavetank/debug-history").read_text()


class Editor:
    """dap-python's client, which validates each message, on the adapter's pipes."""

    def __init__(self):
        self.process = subprocess.Popen(
            [*DEBUG, "--dap"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.client, self.inbox, self.output = dap.Client("wavetank"), [], ""
        # It departs from the specification twice: over bare acknowledgements, and in wanting ids as text.
        handler = self.client.handler
        responses, events = handler.handle_response, handler.handle_event
        handler.handle_response = lambda response: responses(response) if response.body else response
        handler.handle_event = lambda event: (event.body.pop("hitBreakpointIds", None), events(event))[1]

    def wait(self, kind):
        self.process.stdin.write(self.client.send())
        while True:
            while self.inbox:
                message = self.inbox.pop(0)
                self.output += getattr(message, "output", "")
                if type(message).__name__.startswith(kind):
                    return message
                assert not isinstance(message, ErrorResponse), message
            data = self.process.stdout.read(1 << 16)
            assert data, "the adapter has ended"
            self.inbox += self.client.receive(data)

    def ask(self, command, kind=None, **arguments):
        self.client.send_request(command, arguments)
        return self.wait(kind or command[0].upper() + command[1:] + "Response")


@pytest.fixture
def editor():
    editor = Editor()
    with editor.process:
        assert editor.wait("Initialize").supportsStepBack
        yield editor
        editor.process.stdin.close()
        assert editor.process.wait(30) == 0


def test_an_editor_debugs_a_kernel(editor):
    path, args = command_line()[0], command_line()[-3:]
    assert "--block" in editor.ask("launch", "Error", args=[path]).message
    editor.ask("launch", "Initialized", program=path, target="gfx942", grid=3, block=[128], args=args)
    wanted = [{"line": line("store"), "condition": "i == 70"}, {"line": 999}]
    placed = editor.ask("setBreakpoints", source={"path": path}, breakpoints=wanted).breakpoints
    assert [each.verified for each in placed] == [True, False]
    assert editor.ask("configurationDone", "Stopped").threadId == 2
    assert editor.ask("threads").threads[0].name.startswith("AMDGPU Wave 1:2:1:")
    editor.ask("setBreakpoints", source={"path": path}, breakpoints=[])
    editor.ask("stepIn", "Stopped", threadId=2)
    frames = editor.ask("stackTrace", threadId=2).stackFrames
    assert [(frame.name, frame.line) for frame in frames] == [("twice", line("twice")), ("k", line("store"))]
    scope = editor.ask("scopes", frameId=frames[1].id).scopes[0].variablesReference
    variables = {each.name: each for each in editor.ask("variables", variablesReference=scope).variables}
    assert (variables["i"].value, variables["sum"].value) == ("70", "213")
    members = editor.ask("variables", variablesReference=variables["p"].variablesReference).variables
    assert [each.value for each in members] == ["70", "{1, 2}", "5", "-3"]
    assert editor.ask("setVariable", variablesReference=scope, name="n", value="7").value == "7"
    assert editor.ask("readMemory", memoryReference="local#0x4", count=4).data == "AACAPw=="
    listing = editor.ask(
        "disassemble", memoryReference=frames[0].instructionPointerReference, instructionCount=2
    )
    assert len(listing.instructions) == 2
    assert (
        "[71,0,0]" in editor.ask("evaluate", expression="lane 7", context="repl", frameId=frames[0].id).result
    )
    assert editor.ask("evaluate", expression="k", context="hover", frameId=frames[0].id).result == "71"
    editor.ask("stepBack", "Stopped", threadId=2)
    assert editor.ask("stackTrace", threadId=2).stackFrames[0].name == "k"
    editor.ask("setDataBreakpoints", breakpoints=[{"dataId": "y[200]"}])
    assert editor.ask("continue", "Stopped", threadId=2).reason == "data breakpoint"
    assert editor.ask("continue", "Exited", threadId=4).exitCode == 0
    assert "float32[384]" in editor.output


def test_the_documented_configuration(editor):
    text = manual.blocks("docs/editors.md")[-1][1].replace("${workspaceFolder}", ROOT.as_posix())
    editor.ask("launch", "Initialized", **json.loads(text), stopAtEnd=True)
    host = editor.ask("configurationDone", "Stopped").threadId
    assert editor.ask("evaluate", expression="y[4]").result == "10"
    editor.ask("setDataBreakpoints", breakpoints=[{"dataId": "y[200]"}])
    assert editor.ask("reverseContinue", "Stopped", threadId=host).threadId == 4


PROGRAM = """
int main() {
  float *x, *y, host[384];
  for (int i = 0; i < 384; i++) host[i] = i;
  hipMalloc(&x, sizeof host), hipMalloc(&y, sizeof host);
  hipMemcpy(x, host, sizeof host, hipMemcpyHostToDevice);
  for (int n : {100, 300}) k<<<3, 128>>>(y, x, n);
  hipMemcpy(host, y, sizeof host, hipMemcpyDeviceToHost);
  printf("y[200] is %g\\n", host[200]);
}
"""


@pytest.fixture(scope="module")
def program():

    return str(hip_programs.build(source_file(SOURCE + PROGRAM, ".hip"), "triton", "gfx942", "-g", "-O0"))


def test_a_program(program):
    commands = [
        f"break k.hip:{line('store')} if i == 200",
        "run",
        "p n",
        "info dispatches",
        "set var sum = 1",
        "continue",
    ]
    done = subprocess.run(
        [*DEBUG, "--batch", *(f"-ex={each}" for each in commands), "--", program],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for text in ("pending", "$1 = 300", "AMDGPU Dispatch 1:2:2", "y[200] is 202", "exited normally"):
        assert text in done.stdout
    left = subprocess.run([*DEBUG, "--", program], input="start\nbt\n", capture_output=True, text=True)
    assert (
        (left.returncode, left.stderr) == (0, "") and "#0  k (" in left.stdout and "y[200]" not in left.stdout
    )


STREAMS = """
#include <hip/hip_runtime.h>
__global__ void waits(int *flag) { while (!atomicAdd(flag, 0)); }
__global__ void sets(int *flag) { atomicAdd(flag, 1); }
int main() {
  int *flag;
  hipStream_t a, b;
  hipHostMalloc(&flag, 4), *flag = 0;
  hipStreamCreate(&a), hipStreamCreate(&b);
  waits<<<1, 1, 0, a>>>(flag);
  sets<<<1, 1, 0, b>>>(flag);
  hipDeviceSynchronize();
}
"""


def debug_program(source, *commands, **environment):
    program = hip_programs.build(source_file(source, ".hip"))
    command = [*DEBUG, "--batch", *(f"-ex={each}" for each in commands), "--", str(program)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100, env=os.environ | environment)


def test_kernels_on_two_streams_can_wait_for_each_other():
    done = debug_program(STREAMS, "break sets", "run", "info dispatches", "info threads", "continue")
    assert "hit Breakpoint 1" in done.stdout and "waits(int*)" in done.stdout
    assert "exited normally" in done.stdout and done.returncode == 0


NINE = """
#include <hip/hip_runtime.h>
__global__ void meet(int *count) {
  atomicAdd(count, 1);
  while (__hip_atomic_load(count, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT) < 9) {}
}
int main() {
  int *count;
  hipStream_t streams[9];
  hipMalloc(&count, 4), hipMemset(count, 0, 4), hipDeviceSynchronize();
  for (auto &stream : streams) hipStreamCreateWithFlags(&stream, hipStreamNonBlocking);
  for (auto &stream : streams) meet<<<1, 1, 0, stream>>>(count);
  return hipDeviceSynchronize();
}
"""


def test_nine_kernels_on_nine_queues():
    commands = "tbreak meet", "run", "info dispatches", "thread 9", "stepi", "reverse-stepi", "continue"
    done = debug_program(NINE, *commands, GPU_MAX_HW_QUEUES="32")
    assert done.stdout.count("AMDGPU Dispatch") == 9
    assert "exited normally" in done.stdout and done.returncode == 0


def test_nine_kernels_on_four_queues_deadlock_as_they_do_outside_the_debugger():
    done = debug_program(NINE, "run", "continue")
    assert "4 kernels run and 5 are queued behind them" in done.stdout
    assert "exited with code" in done.stdout


def test_a_capture(program, tmp_path):

    hip_programs.passes(
        program, options=["--capture", (path := tmp_path / "k.capture"), "--capture-dispatch", "2"]
    )
    done = batch([str(path)], "run", "p y[200]", "watch y[200]", "rc", "p i", "run", "p i")
    assert f"$1 = {expected(np.arange(384), 300)[200]:g}" in done.output
    assert "$2 = 200" in done.output and "$3 = 200" in done.output


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert manual.run_examples("docs/debug.md")["stop"].lanes == [6]
