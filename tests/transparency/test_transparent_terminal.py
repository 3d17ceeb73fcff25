"""Under `trstub run`, the terminal, job control and daemons work as they do alone."""

import os
import pty
import re
import select
import signal
from pathlib import Path

import pytest

from harness import Background, run, wait_until
from harness.processes import TIMEOUT, descendants
from harness.transparency import RECORD, assert_all_recorded

ECHO = r"""
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void on_signal(int number) { dprintf(1, "<caught %d>\n", number); }

int main(int count, char **arguments)
{
    if (count > 1)
        signal(SIGINT, on_signal);
    dprintf(1, "<ready %d %d>\n", isatty(0), tcgetpgrp(0) == getpgrp());
    for (char line[80]; scanf("%79s", line) == 1;)
        dprintf(1, "<got %s>\n", line);
    return 5;
}
"""


class Shell:
    """An interactive bash on a terminal of its own."""

    def __enter__(self):
        self.pid, self.terminal = pty.fork()
        if not self.pid:
            os.execvpe("bash", ["bash", "--norc", "--noediting", "-ib"],
                       {**os.environ, "PS1": "<prompt>", "HISTFILE": "", "LC_ALL": "C"})
        self.unread = self.seen = ""
        self.type("", "<prompt>")
        return self

    def __exit__(self, *exception):
        print(self.seen)
        for pid in [*descendants(self.pid), self.pid]:
            os.kill(pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        os.close(self.terminal)

    def type(self, keys, awaited):
        os.write(self.terminal, keys.encode())
        while not (match := re.search(awaited, self.unread)):
            assert select.select([self.terminal], [], [], TIMEOUT)[0], f"no {awaited}"
            text = os.read(self.terminal, 4096).decode()
            self.unread += text
            self.seen += text
        self.unread = self.unread[match.end():]


@pytest.fixture(params=["alone", "recorded"])
def prefix(request):
    """Each dialogue is held twice, so that what it expects is known to be right."""
    yield RECORD if request.param == "recorded" else []
    if request.param == "recorded":
        assert_all_recorded()


@pytest.fixture
def echo(build, prefix):
    return " ".join([*prefix, str(build("echo.c", text=ECHO))])


def test_ctrl_c_ends_the_program(echo):
    with Shell() as shell:
        shell.type(f"{echo}\n", "<ready 1 1>")
        shell.type("\x03", "<prompt>")
        shell.type("echo status $?\n", "status 130")


def test_ctrl_c_reaches_a_handler_once(echo):
    with Shell() as shell:
        shell.type(f"{echo} handle\n", "<ready 1 1>")
        for word in ("one", "two"):
            shell.type("\x03", "<caught 2>")
            shell.type(f"{word}\n", f"<got {word}>")
        shell.type("\x04", "<prompt>")
        shell.type("echo status $?\n", "status 5")
        assert shell.seen.count("<caught") == 2 and "trstub:" not in shell.seen


def test_job_control(echo):
    with Shell() as shell:
        shell.type(f"{echo}\n", "<ready 1 1>")
        for word in ("one", "two"):
            shell.type("\x1a", "Stopped")
            shell.type("bg\n", "&")
            shell.type("", "Stopped")  # by reading from the background
            shell.type("fg\n", r"fg\r\n[^\n]*echo\r\n")
            shell.type(f"{word}\n", f"<got {word}>")
        shell.type("\x04", "<prompt>")
        shell.type("echo status $?\n", "status 5")


def test_program_that_stops_itself(prefix):
    with Shell() as shell:
        shell.type(" ".join(prefix) + " sh -c 'kill -TSTP $$; echo went $((1 + 1))'\n", "Stopped")
        shell.type("fg\n", "went 2")
        shell.type("", "<prompt>")


def test_signal_sent_to_the_job_is_passed_on(build, prefix):
    with Background([*prefix, build("echo.c", text=ECHO), "handle"]) as job:
        job.expect("<ready")
        os.kill(job.pid, signal.SIGINT)
        job.expect("<caught 2>")
        os.kill(job.pid, signal.SIGTERM)
        assert job.wait() == -signal.SIGTERM


def test_daemon_outlives_its_parent(prefix):
    os.mkfifo("orders")
    daemon = "read order <orders; grep -c -e trstub -e 'TracerPid:.[1-9]' /proc/$$/maps " \
             "/proc/$$/status -h >partial; echo $order >>partial; mv partial report"
    Path("daemon").write_text(daemon)
    script = "setsid sh daemon </dev/null >/dev/null 2>&1 & echo $!; sleep 0.2; exit 3"
    result = run([*prefix, "sh", "-c", script], status=3)
    named = f"trstub: process {result.stdout.strip()} runs on unrecorded: it outlives the program"
    assert result.stderr.splitlines().count(named) == bool(prefix)
    Path("orders").write_text("carry on\n")
    wait_until(Path("report").exists)
    assert Path("report").read_text() == "0\n0\ncarry on\n"


def test_32_bit_child_runs_unrecorded(build):
    program = build("exit32.S", "-m32", "-nostdlib", "-static",
                    text=".globl _start\n_start: mov $1, %eax; mov $9, %ebx; int $0x80\n")
    command = ["sh", "-c", f"{program}; echo $?"]
    if run(command).stdout != "9\n":
        pytest.skip("this kernel does not run 32-bit programs")
    recorded = run([*RECORD, *command])
    assert recorded.stdout == "9\n"
    assert re.fullmatch(r"trstub: .*unrecorded.*32-bit.*\n", recorded.stderr)
