"""Saving a core disturbs nothing: it commits no memory, waits for nobody, and obeys SIGTERM."""

import os
import re
import shutil
import signal
import tempfile

import pytest

from harness import BUILD, Background, run, wait_until
from harness.debugger import GDB
from harness.faults import Subject, command
from harness.views import trview

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@pytest.fixture
def as_user(monkeypatch):
    """Moves to a folder that any user can write, and gives a function that turns a command line of
    trstub, and a program, into one that runs them without root."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        monkeypatch.chdir(folder)
        shutil.copy(BUILD / "trstub", folder)
        yield lambda words, program, *arguments: [
            *(NOBODY if os.geteuid() == 0 else []), "./trstub", *words, "--",
            shutil.copy(program, folder), *arguments]


def bytes_in(program, core):
    """What GDB finds in the page of the process, in that of its child, and in an untouched one."""
    asked = [word for page in (0, 100, 200) for word in ("-ex", f"p/d memory[{page} * 4096]")]
    said = run([*GDB, "-batch", *asked, program, core], status=None, merge=True).stdout
    return re.findall(r"^\$\d = (\d+)|^Cannot access", said, re.M)


@pytest.mark.parametrize("kind, user", [
    ("anonymous", False), ("anonymous", True), ("sysv", False), ("sysv", True), ("memfd", True),
    ("tmpfs", True), ("private memfd", True), ("userfaultfd", False),
    ("private userfaultfd", False)])
def test_untouched_pages_stay_so_and_touched_ones_are_saved(build, as_user, kind, user):
    program = build("faults/holds_memory.c")
    words = ["run", "-o", "core", "--snapshot-on-signal", "USR1"]
    with Background(as_user(words, program, kind, "crash") if user else
                    ["trstub", *words, program, kind, "crash"]) as stub:
        before = stub.expect(r"\d+ pages|no userfaultfd")[0]
        if before == "no userfaultfd":
            pytest.skip("userfaultfd is not allowed")
        stub.process.send_signal(signal.SIGUSR1)
        stub.expect("saved core")
        stub.send("")
        assert stub.expect(r"\d+ pages")[0] == before
        assert stub.wait() == -signal.SIGSEGV
    for core in ("core", "core.2"):
        assert bytes_in(program, core) == ["11", "0" if "private" in kind else "22", "0"]


def test_shared_pages_that_cannot_be_found_are_a_gap_and_not_zeros(build, as_user):
    program = build("faults/holds_memory.c")
    said = run(as_user(["run", "-o", "core", "--on-exit"], program, "anonymous", "exit"), status=1)
    assert "without the shared pages" in said.stderr
    assert bytes_in(program, "core") == ["11", "", ""]


def test_a_file_that_the_program_itself_serves_is_not_waited_for(build):
    program = build("faults/serves_itself.c")
    os.mkdir("mounted")
    status = run(["trstub", "run", "-o", "core", program, "mounted"], status=None).returncode
    if status == 77:
        pytest.skip("cannot mount a FUSE file system")
    assert status == -signal.SIGSEGV and bytes_in(program, "core") == ["11", "", ""]


UNDUMPABLE = """
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
void in_grandchild(void) { *(volatile int *)0 = 1; }
int main(void)
{
    prctl(PR_SET_DUMPABLE, 0);
    if (!fork() && !fork()) {
        dprintf(1, "dumpable %d", prctl(PR_GET_DUMPABLE));
        in_grandchild();
    }
    wait(0);
}
"""


def test_the_children_of_an_undumpable_process_are_recorded_and_stay_undumpable(build, as_user):
    said = run(as_user(["run", "-o", "core"], build("undumpable.c", text=UNDUMPABLE)))
    assert said.stdout == "dumpable 0" and "unrecorded" not in said.stderr
    assert "in_grandchild" in trview("history", "core").stdout


@pytest.mark.parametrize("crashes", [True, False], ids=["during the save", "before it"])
def test_sigterm_ends_a_save_that_nothing_reads(build, crashes):
    os.mkfifo("out")
    reader = os.open("out", os.O_RDONLY | os.O_NONBLOCK)
    with Subject(build, "ballast", "compute") as subject, \
            Background(command("run", "-p", subject.pid)) as stub:
        subject.await_recording()
        if crashes:
            subject.send("crash")
            wait_until(lambda: read_one(reader))
        stub.process.terminate()
        assert stub.wait() != 0 and "nothing reads it" in stub.output
        if not crashes:
            subject.assert_untouched()
    os.close(reader)


def read_one(fd):
    try:
        return os.read(fd, 1)
    except BlockingIOError:
        return None
