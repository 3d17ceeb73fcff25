"""A process that trstub has attached to outlives a trstub that gets SIGKILL."""

import contextlib
import mmap
import os
import random
import signal
import time
from pathlib import Path

import pytest

from harness import Background, Gdb, listening_stub, run, wait_until
from harness.faults import (Subject, code_of, command, debugging, has_ended, our_mappings,
                            status_field)

KILLS = int(os.environ.get("TRSTUB_STUB_KILLS", 20))


def guard_of(stub):
    """It is the one whose input is a pipe that the stub holds."""
    held = set()
    for link in Path(f"/proc/{stub}/fd").iterdir():
        with contextlib.suppress(OSError):
            held.add(link.readlink())
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (folder / "comm").read_text() == "tr-guard\n" and \
                    (folder / "fd/0").readlink() in held:
                return int(folder.name)
    pytest.fail("the stub has no guard")


@pytest.mark.parametrize("how", [["direct"], ["indirect"], ["direct", "gs"]], ids="-".join)
def test_a_thread_leaves_the_cache_with_its_own_registers(build, how):
    Path("go").write_bytes(bytes(4096))
    with open("go", "r+b") as file, mmap.mmap(file.fileno(), 0) as go, \
            Background([build("faults/stranded.c"), *how]) as program:
        program.expect("ready\n")
        with Background(command("run", "-p", program.pid)) as stub:
            wait_until(lambda: len(our_mappings(program.pid)) > 1)
            go[0] = 0
            wait_until(lambda: go[0], "it to run translated")
            stub.process.kill()
            assert stub.wait() == -signal.SIGKILL
        go[1] = 1
        assert program.wait() == 0 and program.output.endswith("\n0 wrong\n")


@pytest.mark.parametrize("mode", ["run", "run-probes", "record", "record-probes"])
def test_busy_threads_carry_on_and_can_be_recorded_again(build, mode):
    with Subject(build, "compute", "jit") as subject:
        for _ in range(2):
            before = our_mappings(subject.pid)
            with Background(command(mode, "-p", subject.pid)) as stub:
                wait_until(lambda: our_mappings(subject.pid) != before)
                subject.answers()
                stub.process.kill()
                stub.wait()
            subject.answers()


def survives(build, kill):
    """Calls kill(pid) KILLS times, on processes that check their children, signals and data."""
    for first in range(0, KILLS, 10):
        # With many threads, trstub finds their stops in another way.
        env = {"IDLE_THREADS": "140" if first % 40 == 10 else "0"}
        if first % 20:  # A long write to a socket is finished in another way.
            env["SOCKET"] = "1"
        with Background([build("faults/counts_signals.c", "-O1")], env=env) as program:
            program.expect("ready\n")
            for _ in range(min(10, KILLS - first)):
                kill(program.pid)
                program.send("")
                assert program.expect(r"(well|ill.*)\n")[1] == "well"


def test_a_kill_at_a_random_time_harms_nothing_and_loses_no_signal(build):
    def kill(pid):
        with Background(command(random.choice(["run", "record"]), "-p", pid)) as stub:
            time.sleep(random.uniform(0, random.choice([0.01, 0.05, 0.25])))
            stub.process.kill()
            assert stub.wait() == -signal.SIGKILL and "unrecorded" not in stub.output

    survives(build, kill)


QUEUE = """
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
volatile int *received;
void take(int number, siginfo_t *info, void *context)
{
    if (info->si_code != SI_QUEUE || info->si_value.sival_int != *received)
        _exit(3);
    ++*received;
}
int main(void)
{
    received = mmap(0, 4, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = take, .sa_flags = SA_SIGINFO}, 0);
    pid_t parent = getpid();
    for (int sent = 0, child = !fork(); child && getppid() == parent; usleep(50))
        while (sent < *received + 20)
            sigqueue(parent, SIGRTMIN, (union sigval){sent++});
    puts("ready"), fflush(stdout);
    for (char line;;)
        for (int before = *received, asked = read(0, &line, 1); asked > 0; asked = 0) {
            while (*received < before + 50)
                usleep(100);
            puts("well"), fflush(stdout);
        }
}
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_queued_signals_keep_their_values_and_their_order(build, ending):
    with Background([build("queue.c", text=QUEUE)]) as program:
        program.expect("ready\n")
        for _ in range(KILLS // 2):
            with Background(command("record", "--no-children", "-p", program.pid)) as stub:
                wait_until(lambda: status_field(program.pid, "TracerPid") != "0")
                time.sleep(random.uniform(0.02, 0.05))
                stub.process.send_signal(ending)
                stub.wait()
            program.send("")
            program.expect("well\n")


def test_a_kill_between_any_two_steps_harms_nothing_and_loses_no_signal(build):
    def kill(pid):
        step = random.randint(1, random.choice([200, 3000]))
        print("at step", step)
        run(command(random.choice(["run", "record"]), "-p", pid), status=-signal.SIGKILL,
            env={"DIE_AT": str(step), "LD_PRELOAD": str(library)})

    library = build("faults/dies_at.c", "-shared", "-fPIC")
    survives(build, kill)


@pytest.mark.parametrize("whole_group", [False, True])
@pytest.mark.parametrize("running", [False, True], ids=["halted", "running"])
def test_breakpoints_and_watchpoints_are_taken_out(build, running, whole_group):
    with Subject(build, "compute") as subject, debugging(subject) as (stub, gdb):
        if running:
            gdb.send("continue")
            wait_until(lambda: status_field(subject.pid, "State") != "t")
        assert code_of(subject.pid) != subject.code
        guard = guard_of(stub.pid)
        os.kill(-stub.pid if whole_group else stub.pid, signal.SIGKILL)
        wait_until(lambda: has_ended(guard), "the guard to finish")
        assert code_of(subject.pid) == subject.code
        subject.answers()


@pytest.mark.parametrize("moves", [[], ["stepi"], ["record stop", "next"]], ids="-".join)
def test_a_process_that_stands_at_a_breakpoint_or_after_a_step_goes_on(build, moves):
    with Subject(build) as subject, debugging(subject) as (stub, gdb):
        gdb("set breakpoint always-inserted off")
        subject.send("")
        assert "Breakpoint 1" in gdb("continue")
        gdb(*moves)
        stub.process.kill()
        subject.expect("well")


def test_the_breakpoints_of_snapshots_are_taken_out(build):
    with Subject(build, "compute") as subject:
        with Background(command("run-snapshots", "-p", subject.pid)) as stub:
            subject.await_recording()
            guard = guard_of(stub.pid)
            stub.process.kill()
            wait_until(lambda: has_ended(guard), "the guard to finish")
        assert code_of(subject.pid) == subject.code
        subject.answers()


TICKING = """
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>
void tick(int number) {}
int main(int argc, char **argv)
{
    signal(SIGALRM, tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, 0);
    fputs("ready", stderr);
    for (volatile long turn = 1;; turn++)
        if (argc > 1 && turn % 100000000 == 0)
            getppid();
}
"""


@pytest.mark.parametrize("by", ["the guard", "the thread"])
def test_signals_that_were_held_back_are_unblocked(build, by):
    def is_held():
        return all(int(status_field(program.pid, "SigBlk"), 16) == 1 << signal.SIGALRM - 1
                   for _ in range(50))

    with Background([build("ticking.c", text=TICKING), *["calls"] * (by == "the thread")]) \
            as program:
        program.expect("ready")
        with Background(command("run", "-p", program.pid)) as stub:
            wait_until(lambda: our_mappings(program.pid) and is_held())
            if by == "the thread":
                os.kill(guard_of(stub.pid), signal.SIGKILL)
                wait_until(is_held)
            stub.process.kill()
            stub.wait()
        wait_until(lambda: not is_held())
        assert not has_ended(program.pid)


JUMPING = """
#include <poll.h>
#include <stdio.h>
volatile int turn;
int main(int argc, char **argv)
{
    poll(0, 0, 1000000);
    for (FILE *file = fopen("turn", "w"); !turn;)
        fprintf(file, "%d", fflush(file));
    puts("done");
}
"""


def test_a_thread_that_gdb_took_out_of_a_sleep_does_not_wait_for_ever(build):
    program = build("jumping.c", text=JUMPING)
    with Background([program]) as process:
        wait_until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().startswith("7 "))
        with listening_stub(process.pid, options=["--recorder=soft", "--attach"]) as stub, \
                Gdb(program, target=f"target remote {stub.address}") as gdb:
            gdb("record btrace")
            address = gdb.value("&turn")
            gdb("return (int)0")
            gdb.send("continue")
            wait_until(lambda: Path("turn").exists() and Path("turn").stat().st_size > 99)
            stub.process.send_signal(signal.SIGSTOP)
            wait_until(lambda: status_field(stub.pid, "State") == "T")
            with open(f"/proc/{process.pid}/mem", "wb", 0) as memory:
                os.pwrite(memory.fileno(), b"\1", address)
            wait_until(lambda: status_field(process.pid, "State") == "S", "it to ask for code")
            stub.process.kill()
            assert process.wait() == 0 and "done" in process.output
