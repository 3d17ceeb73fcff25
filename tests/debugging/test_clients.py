"""Other clients: GDB/MI as editors drive it, LLDB, and the newest GDB."""

import contextlib
import os

import pytest
from harness import Background, listening_stub, run
from harness.debugger import GDB, pipe_target
from harness.processes import TERMINAL
from harness.views import need


@pytest.fixture
def program(build):
    return build("debuggee.c")


class Mi(Background):
    def __call__(self, command, until=r"\^(done|connected)"):
        self.send(command)
        match = self.expect(rf"(?m)^({until}|\^error).*\n")
        assert "^error" not in match[0]
        return match[0]

    def go(self, command):
        return self(command, until=r"\*stopped")


@contextlib.contextmanager
def editor(transport, program, *args):
    """Yields GDB, and what shows the program's output."""
    with contextlib.ExitStack() as stack:
        mi = console = stack.enter_context(Mi([*GDB, "--interpreter=mi", program]))
        target = pipe_target([program, *args]).removeprefix("target ")
        if transport == "socket":
            console = stack.enter_context(listening_stub(program, *args))
            target = f"remote {console.address}"
        mi("-gdb-set mi-async on")
        mi(f"-target-select {target}")
        yield mi, console


@pytest.mark.parametrize("transport", ["pipe", "socket"])
def test_mi_breaks_lists_frames_reverses_and_exits(program, transport):
    with editor(transport, program, "signal") as (mi, console):
        mi('-interpreter-exec console "record btrace"')
        mi("-break-insert on_signal")
        assert 'signal-name="SIGUSR1"' in mi.go("-exec-continue")
        assert 'reason="breakpoint-hit"' in mi.go("-exec-continue")
        assert 'func="main"' in mi("-stack-list-frames")
        assert 'name="debuggee"' in mi("-thread-info")
        assert '"reverse"' in mi("-list-target-features")
        mi("-break-insert ready")
        assert 'func="ready"' in mi.go("-exec-continue --reverse")
        assert 'func="main"' in mi.go("-exec-step --reverse")
        mi('-interpreter-exec console "record stop"')
        mi("-break-delete")
        assert 'reason="exited-normally"' in mi.go("-exec-continue")
        if transport == "socket":
            console.expect("handled 10")
        else:
            assert '@"h' in mi.output  # as the target's stream, which editors show


@pytest.mark.parametrize("mode", ["spin", "blocked"])
def test_mi_interrupts(program, mode):
    with editor("socket", program, mode) as (mi, console):
        mi("-exec-continue", until=r"\^running")
        console.expect("waiting")
        assert 'signal-name="SIGINT"' in mi.go("-exec-interrupt")
        assert 'func="wait_in"' in mi("-stack-list-frames")


def lldb():
    need("lldb")
    return ["lldb", "--no-lldbinit", "--no-use-colors"], "-o", "gdb-remote"


def newest_gdb():
    if "NEWEST_GDB" not in os.environ:
        pytest.skip("NEWEST_GDB is not set; 'make check-newest-gdb' fetches one")
    return [os.environ["NEWEST_GDB"], "-nx", "-q"], "-ex", "target remote"


def session(client, stub, program, *commands):
    start, option, connect = client
    words = [word for line in (f"{connect} {stub.address}", *commands) for word in (option, line)]
    return [*start, *words, program]


@pytest.mark.parametrize("record", [[], ["--record"]], ids=["plain", "recorded"])
@pytest.mark.parametrize("find_client", [lldb, newest_gdb])
def test_a_breakpoint_a_backtrace_and_an_exit(program, find_client, record):
    client = find_client()
    with listening_stub(program, "threads", 2, options=record) as stub:
        shown = run(session(client, stub, program, "b done", "c", "bt", "p counter",
                            "p visit(21)", "n", "c", "quit"), merge=True).stdout
        assert "threads(count=2" in shown.replace(" (", "(") and "main" in shown
        assert "= 180" in shown and "= 42" in shown
        assert "exited with status = 0" in shown or "exited normally" in shown
        assert stub.wait() == 0 and "malformed" not in stub.output


def lldb_is_running(user):
    user.send("process status")
    return user.expect(r"Process \d+ (is running|stopped)(.|\n)*\(lldb\) ")[1] == "is running"


@pytest.mark.parametrize("mode", ["spin", "blocked"])
@pytest.mark.parametrize("find_client", [lldb, newest_gdb])
def test_ctrl_c(program, find_client, mode):
    client = find_client()
    with listening_stub(program, mode) as stub, \
            Background([*TERMINAL, *session(client, stub, program)], env={"TERM": "dumb"}) as user:
        user.expect(r"(stop reason|in _start)(.|\n)*\((lldb|gdb)\) ")
        user.send("c")
        stub.expect("waiting")
        # LLDB drops a Ctrl-C that comes before it has noted the resume.
        assert find_client is not lldb or any(lldb_is_running(user) for _ in range(10000))
        user.process.stdin.write(b"\3")
        user.expect(r"SIGINT(.|\n)* at ")
        user.send("bt")
        user.expect("wait_in")
