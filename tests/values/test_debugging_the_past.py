"""What a user does in the past: watchpoints, steps, calls, attaching, and Ctrl-C."""

import os
import re
import signal
from pathlib import Path

import pytest
from harness import Background, Gdb
from harness.debugger import pipe_target

VALUES = ["--values"]
NO_MORE = "No more reverse-execution history"

ACCOUNTS = """
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
struct account { char name[16]; long *owner; } *account;
long total, piped, calls;
volatile long spun;
long twice(long n) { calls++; puts("called"); fflush(stdout); return 2 * n; }
void *rename_account(void *name) { memcpy(account->name, name, strlen(name)); return 0; }
void add(long n) { total += n; }
int main(int argc, char **argv) {
    int ends[2];
    pthread_t thread;
    account = calloc(1, sizeof(*account));
    account->owner = &total;
    for (long i = 1; i <= 1000; i++)
        add(i);
    if (pipe(ends) || write(ends[1], &total, 8) != 8 || read(ends[0], &piped, 8) != 8)
        return 1;
    pthread_create(&thread, 0, rename_account, "a name that is 24 bytes!");
    pthread_join(thread, 0);
    for (long end = argc > 1 ? atol(argv[1]) : 1000000; spun < end;)
        spun++;
    return *account->owner;
}
"""


@pytest.fixture
def accounts(build):
    return build("accounts.c", text=ACCOUNTS)


@pytest.fixture
def crashed(accounts):
    with Gdb(accounts, stub=VALUES) as gdb:
        assert "SIGSEGV" in gdb("continue")
        yield gdb


def test_a_watchpoint_finds_the_store_in_the_thread_that_made_it(crashed):
    crashed("watch -l account->owner", "reverse-continue")
    assert "rename_account" in crashed("backtrace")
    assert crashed.value("$_thread") != 1
    assert crashed.value("account->owner == &total")
    assert crashed.value("spun") == 0


def test_a_watchpoint_catches_what_a_system_call_wrote(crashed):
    assert "Old value = 500500\nNew value = 0" in crashed("watch piped", "reverse-continue")
    assert "syscall" in crashed("x/i $pc")
    assert "New value = 500500" in crashed("continue")


def test_a_read_watchpoint_and_a_condition(crashed):
    crashed("break add if n == 990", "reverse-continue")
    assert crashed.value("total") == 989 * 990 // 2
    crashed("delete", "rwatch account", "reverse-continue")
    assert "account->owner = &total" in crashed("frame")


def test_a_breakpoint_just_after_a_watched_write_comes_first(crashed):
    crashed("watch total", "reverse-continue", "stepi", "set $after = $pc")
    crashed("break pipe", "continue")
    assert "Breakpoint" in crashed("break *$after", "reverse-continue")
    assert crashed.value("$pc == $after")


def test_a_call_after_a_step_that_faults_keeps_the_past(crashed):
    crashed("handle SIGSEGV nopass", "stepi", "print twice(1)", "watch piped", "reverse-continue")
    assert crashed.value("piped") == 0


def test_steps_backwards_undo_steps_forwards(accounts):
    with Gdb(accounts, stub=VALUES) as gdb:
        gdb("break pipe", "continue", "delete")
        forwards = []
        for _ in range(60):
            forwards.append(gdb("info registers rax rcx rdx rsi rdi rsp r11 rip", "x/2g $sp"))
            gdb("stepi")
        for expected in reversed(forwards):
            gdb("reverse-stepi")
            assert gdb("info registers rax rcx rdx rsi rdi rsp r11 rip", "x/2g $sp") == expected


def test_going_forwards_meets_the_crash_again_and_then_passes_it_on(crashed):
    assert NO_MORE in crashed("reverse-continue")
    assert "SIGSEGV" in crashed("continue")
    assert "terminated with signal SIGSEGV" in crashed("continue")


def test_a_call_in_the_past_changes_nothing(crashed):
    crashed("break add", "reverse-continue")
    assert "Cannot access memory" in crashed.attempt("set var total = 1")
    assert crashed.value("twice(n)") == 2000
    assert crashed.value('(long)strlen("four")') == 4
    crashed("reverse-continue")
    assert (crashed.value("n"), crashed.value("calls")) == (999, 0)
    assert "SIGSEGV" in crashed("delete", "continue")
    assert "called" not in crashed.output


def test_what_the_debugger_changed_is_part_of_the_past(accounts):
    with Gdb(accounts, stub=VALUES) as gdb:
        gdb("break add if n == 1000", "continue", "set var total = 7", "print twice(1)", "delete")
        gdb("continue", "watch piped", "reverse-continue")
        assert (gdb.value("total"), gdb.value("calls")) == (1007, 1)


def test_ctrl_c_ends_a_long_search(accounts):
    with Gdb(accounts, stub=VALUES) as gdb:
        gdb("continue", "awatch spun", "condition $bpnum spun < 0")
        gdb.send("reverse-continue")
        gdb.expect("Continuing")
        assert "SIGINT" in gdb.interrupt() or "Quit" in gdb.output
        assert "SIGSEGV" in gdb("delete", "continue")


def descendants(pid):
    found = []
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            found += [child, *descendants(child)]
    return found


def replay_processes(gdb):
    """Those that have the lowest page, which replay keeps for itself."""
    return [pid for pid in descendants(gdb.process.pid)
            if Path(f"/proc/{pid}/maps").read_text().startswith("00010000-")]


def plant(pid, address, data):
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        memory.seek(address)
        memory.write(data)


def test_a_replay_that_departs_says_so_and_shows_no_value(crashed):
    crashed("break add if n == 990", "reverse-continue", "delete")
    for pid in replay_processes(crashed):
        plant(pid, crashed.value("&account"), bytes(8))
    crashed("break pthread_join", "continue", "continue")
    assert "departed from the recording" in crashed.output
    assert crashed.value("spun") == 1000000, "this is the present"


@pytest.mark.parametrize("number", [1, 2, 62, 257])  # write, open, kill, openat
def test_code_that_escapes_the_translator_can_reach_nothing(crashed, number):
    crashed("break main", "reverse-continue")
    pids = replay_processes(crashed)
    assert pids and all(not os.listdir(f"/proc/{pid}/fd") for pid in pids)
    code = b"\xb8" + number.to_bytes(4, "little") + b"\x0f\x05\xeb\xfe"  # the call, then a loop
    # The replayer, their parent, has each cache mapped. Every request passes through the runtime,
    # which lies after the lookup table.
    replayer = re.search(r"^PPid:\s*(\d+)", Path(f"/proc/{pids[0]}/status").read_text(), re.M)[1]
    for start in re.findall(r"^(\w+)-\w+ rw-s 00600000 .*memfd:trstub",
                            Path(f"/proc/{replayer}/maps").read_text(), re.M):
        plant(replayer, int(start, 16) + 0x80000, b"\x90" * 64 + code)
    crashed("delete", "continue")
    assert "a replay process has been killed" in crashed.output


def test_a_child_that_confines_itself_keeps_its_clock(build):
    program = build("confined.c", text="""
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <sys/wait.h>
        #include <time.h>
        #include <unistd.h>
        struct sock_filter code[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_time, 0, 1),
            BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
        int main(void) {
            int status = 0;
            if (fork())
                wait(&status);
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code});
            return status || !time(0);
        }""")
    with Gdb(program, stub=VALUES) as gdb:
        assert "exited normally" in gdb("continue")
        assert "installs a seccomp filter" in gdb.output


def test_attach_go_back_and_detach(build):
    program = build("ticking.c", text="""
        #include <pthread.h>
        #include <stdio.h>
        #include <time.h>
        long last;
        void note(long now) { last = now; }
        void *tick(void *none) {
            for (struct timespec now; !clock_gettime(CLOCK_MONOTONIC, &now);) note(now.tv_nsec);
            return none;
        }
        int main(void) {
            pthread_t thread;
            pthread_create(&thread, 0, tick, 0);
            puts("ready");
            fflush(stdout);
            return getchar();
        }""")
    with Background([program]) as service:
        service.expect("ready")
        pid = service.process.pid
        with Gdb(program, target=pipe_target([*VALUES, "--attach", "-", pid])) as gdb:
            gdb("break note", "ignore $bpnum 20", "continue")
            earlier = gdb.value("now")
            gdb("continue", "continue", "reverse-continue", "reverse-continue")
            assert gdb.value("now") == earlier
            gdb("delete", "detach")
        assert "trstub" not in Path(f"/proc/{pid}/maps").read_text()
        service.process.send_signal(signal.SIGTERM)
        assert service.process.wait() == -signal.SIGTERM
