"""The client, the program or the stub goes away at a bad moment."""

import ctypes
import os
import random
import signal
import socket
import struct
import time
from pathlib import Path

import pytest
from harness import Background, Gdb, formats, listening_stub, run, wait_until
from harness.faults import (COMMANDS, Subject, build_subject, command, debugging, has_ended,
                            status_field)
from harness.remote import Remote
from harness.views import trview, trview_json

ALL_WORK = ["compute", "jit", "forks", "execs", "threads", "signals"]
# TRSTUB_KILL_ROUNDS=100 tries more moments.
ROUNDS = int(os.environ.get("TRSTUB_KILL_ROUNDS", 3))
SYS_PROCESS_MRELEASE = 448


def address_of(subject, name):
    offset = next(line.split()[0] for line in run(["nm", subject.program]).stdout.splitlines()
                  if line.endswith(f" {name}"))
    return int(Path(f"/proc/{subject.pid}/maps").read_text().split("-")[0], 16) + int(offset, 16)


def plant(remote, subject):
    """Records the subject, and leaves a breakpoint and a watchpoint in it."""
    remote("QStartNoAckMode")
    remote("?")
    for packet in (f"Hg{subject.pid:x}", "Qbtrace:pt", f"Z0,{address_of(subject, 'examine'):x},1",
                   f"Z2,{address_of(subject, 'examined'):x},8"):
        assert remote(packet) == "OK"


# The client

@pytest.mark.parametrize("reset", [False, True], ids=["closed", "reset"])
@pytest.mark.parametrize("last", [b"$", b"$M1000,2:00", b"$m1000,2#f", b"$c#63$vCont;"])
def test_a_client_that_vanishes_in_mid_packet_leaves_the_process_as_it_was(build, last, reset):
    with Subject(build, "compute", "threads") as subject:
        with listening_stub(subject.pid, options=["--recorder=soft", "--once", "--attach"]) as stub:
            with Remote(stub) as remote:
                plant(remote, subject)
                remote.write(last)
                remote.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER,
                                         struct.pack("ii", reset, 0))
            assert stub.wait() == 0
        subject.assert_untouched()


def test_the_next_client_is_not_troubled_by_half_a_packet(build):
    with Subject(build, "compute") as subject:
        with listening_stub(subject.pid, options=["--attach"]) as stub:
            with Remote(stub) as remote:
                plant(remote, subject)
                remote.write(b"$M1000,2:00")
            with Gdb(subject.program, target=f"target remote {stub.address}") as gdb:
                assert "main" in gdb("backtrace")
                gdb("detach")
            assert stub.wait() == 0
        subject.assert_untouched()


@pytest.mark.parametrize("running", [False, True], ids=["halted", "running"])
def test_gdb_is_killed_at_the_end_of_a_pipe(build, running):
    with Subject(build, "compute", "threads") as subject:
        with Gdb(subject.program,
                 target=f"target remote | trstub --recorder soft --attach - {subject.pid}") as gdb:
            gdb("set breakpoint always-inserted on", "record btrace", "break examine",
                "watch examined")
            if running:
                gdb.send("continue")
                wait_until(lambda: status_field(subject.pid, "State") != "t")
            stub = int(status_field(subject.pid, "TracerPid"))
            gdb.process.kill()
            wait_until(lambda: has_ended(stub), "the stub to end")
        subject.assert_untouched()


# The stub

@pytest.mark.parametrize("running", [False, True], ids=["halted", "running"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_server_that_is_told_to_end_lets_go(build, number, running):
    with Subject(build, "compute", "threads") as subject, debugging(subject) as (stub, gdb):
        if running:
            gdb.send("continue")
            wait_until(lambda: status_field(subject.pid, "State") != "t")
        stub.process.send_signal(number)
        assert stub.wait() == 0
        subject.assert_untouched()


def test_a_client_that_reads_nothing_cannot_hold_up_sigterm(build):
    with Subject(build, "ballast") as subject:
        with listening_stub(subject.pid, options=["--attach"]) as stub, Remote(stub) as remote:
            plant(remote, subject)
            code = next(begin for begin, data in subject.code.items() if len(data) > 1 << 20)
            for _ in range(1000):
                remote.send(f"m{code},ffff")
            assert remote.socket.recv(1)
            stub.process.terminate()
            assert stub.wait() == 0
        subject.assert_untouched()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("mode", COMMANDS)
def test_a_recorder_that_is_told_to_end_saves_and_lets_go(build, mode, number):
    with Subject(build, *ALL_WORK) as subject:
        with Background(command(mode, "-p", subject.pid)) as stub:
            subject.await_recording()
            stub.process.send_signal(number)
            assert stub.wait() == 0
        subject.assert_untouched()
    assert not trview_json("info", "out")["cut"]


# The program

@pytest.mark.parametrize("mode", COMMANDS)
def test_the_program_is_killed_at_any_moment(build, mode):
    chance = random.Random(mode)
    for _ in range(ROUNDS):
        Path("out").unlink(missing_ok=True)
        with Background(command(mode, build_subject(build), *ALL_WORK)) as stub:
            children = Path(f"/proc/{stub.pid}/task/{stub.pid}/children")
            while not (pid := children.read_text()):
                assert stub.process.poll() is None
            time.sleep(0.3 * chance.random() ** 3)
            os.kill(int(pid.split()[0]), signal.SIGKILL)
            # It may not have got as far as its exec.
            assert stub.wait() == -signal.SIGKILL or "killed" in stub.output.lower()
        if Path("out").exists():
            assert trview("report", "out").stdout
    assert not list(Path().glob(".trstub*"))


def test_a_child_that_leaves_shared_memory_during_the_save_leaves_nothing_of_ours_there(build):
    with Subject(build, "shares", "ballast") as subject:
        for milliseconds in range(50, 56):
            run(command("run", "-p", subject.pid, "--duration", f"{milliseconds}ms"))
            subject.assert_untouched()


def test_no_breakpoint_is_left_for_a_child_that_shares_the_memory_to_take_out(build):
    with Subject(build, "shares", "forks", "execs") as subject:
        for milliseconds in range(20, 60):
            run(command("run-snapshots", "-p", subject.pid, "--duration", f"{milliseconds}ms"))
            subject.assert_untouched()


def test_the_program_is_killed_at_any_moment_under_gdb(build):
    chance = random.Random(1)
    for _ in range(ROUNDS):
        with Subject(build, "compute", "jit", "threads") as subject:
            with debugging(subject, options=["--once"]) as (stub, gdb):
                gdb("break fib if n < 0")
                gdb.send("continue")
                time.sleep(0.1 * chance.random())
                subject.process.kill()
                gdb.prompt()
                gdb.send("quit")
                assert stub.wait() == 0
            assert subject.wait() == -signal.SIGKILL


EARLY_KILLER = """
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
/* Kills the program just before its registers are first read. */
long ptrace(int request, int tid, void *address, void *data)
{
    if (request != 12)
        return ((long (*)())dlsym(RTLD_NEXT, "ptrace"))(request, tid, address, data);
    kill(tid, SIGKILL);
    errno = ESRCH;
    return -1;
}
"""


def test_a_program_that_is_killed_as_it_starts_is_not_called_32_bit(build):
    shim = build("early_killer.c", "-shared", "-fPIC", text=EARLY_KILLER)
    result = run(["env", f"LD_PRELOAD={shim}", *command("run", build_subject(build))], status=1)
    assert "it was killed as it started" in result.stderr


KILLER = """
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
/* Kills the thread at the Nth PTRACE_SETREGS, which then fails, as does the resume after it. */
long ptrace(int request, int tid, void *address, void *data)
{
    static int count, failing;
    if (request == 13 && ++count == atoi(getenv("KILL_AT")))
        failing = !kill(tid, SIGKILL);
    if (!failing)
        return ((long (*)())dlsym(RTLD_NEXT, "ptrace"))(request, tid, address, data);
    failing = request != 7 && request != 9 && request != 24;
    errno = ESRCH;
    return -1;
}
"""


def test_the_program_is_killed_just_as_it_is_resumed(build):
    killer = build("killer.c", "-shared", "-fPIC", text=KILLER)
    for count in range(1, 40):
        result = run(["env", f"LD_PRELOAD={killer}", f"KILL_AT={count}",
                      *command("run", "sh", "-c", "trap : USR1; while kill -USR1 $$; do :; done")],
                     status=-signal.SIGKILL)
        assert "left the recorder's code" not in result.stderr
        assert trview_json("info", "out")["threads"][0]["gaps"] == 0


@pytest.mark.parametrize("reaped", [False, True], ids=["killed", "killed-and-reaped"])
def test_the_program_is_killed_while_its_core_is_written(build, reaped):
    """The OOM killer takes the memory of its victim away, as process_mrelease does."""
    os.mkfifo("out")
    with Background(command("run", build_subject(build), "ballast")) as stub, \
            open("out", "rb") as pipe:
        pid = int(stub.expect(r"subject (\d+)\n")[1])
        stub.send("crash")
        core = pipe.read(16 << 20)
        handle = os.pidfd_open(pid)
        os.kill(pid, signal.SIGKILL)
        refused = reaped and ctypes.CDLL(None).syscall(SYS_PROCESS_MRELEASE, handle, 0)
        os.close(handle)
        if refused:
            pytest.skip("this kernel has no process_mrelease")
        core += pipe.read()
        assert stub.wait() == -signal.SIGKILL
    Path("core").write_bytes(core)
    shown = trview("history", "core")
    assert "abort" in shown.stdout
    whole = any(b"B" * (32 << 20) in contents for _, contents in formats.segments(core))
    assert not (whole and reaped)
    assert ("cut short" in stub.output) == ("ends early" in shown.stderr) == (not whole)
