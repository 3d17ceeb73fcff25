"""A replayer that has fallen behind goes on from a snapshot, and the past is the same."""

import os
import signal
from pathlib import Path

from harness import Gdb, wait_until
from test_oracle import VALUES, printed_in, run_to_exit

PROGRAM = r"""
#include <pthread.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>
volatile long sum, is_running;
__attribute__((noinline)) void seen(long value) { dprintf(1, "seen %ld\n", value); }
void *sleeper(void *unused) { is_running = 1; pause(); return unused; }
void started(void) {}
int main(void) {
    pthread_create(&(pthread_t){0}, NULL, sleeper, NULL);
    while (!is_running)
        usleep(50000);
    started();
    for (int round = 1; round <= 4; round++) {
        while (clock() < round * CLOCKS_PER_SEC * 2 / 5)
            for (int i = 0; i < 1000000; i++)
                sum += i;
        unsigned word;
        getrandom(&word, sizeof(word), 0);
        seen(word + sum % 1000);
    }
    return 0;
}
"""


def children(pid):
    return [int(child) for file in Path(f"/proc/{pid}/task").glob("*/children")
            for child in file.read_text().split()]


def unnamed_files(pid):
    """How many of a process's files have no name and some contents."""
    return sum(not fd.stat().st_nlink and fd.stat().st_size > 0 and "memfd" not in os.readlink(fd)
               for fd in Path(f"/proc/{pid}/fd").iterdir())


def test_the_past_is_whole_on_both_sides_of_a_shortcut(build):
    with Gdb(build("lagging.c", text=PROGRAM), stub=VALUES) as gdb:
        gdb("tbreak started", "continue")
        pid = int(gdb("python print(gdb.selected_inferior().pid)"))
        stub = int(Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[1])
        replayer, = (child for child in children(stub) if child != pid and unnamed_files(child))
        os.kill(replayer, signal.SIGSTOP)
        try:
            run_to_exit(gdb)
            assert unnamed_files(replayer) == 2, "the log, and a snapshot"
        finally:
            os.kill(replayer, signal.SIGCONT)
        wait_until(lambda: unnamed_files(replayer) == 1, "the snapshot to be taken")

        printed = printed_in(gdb)
        assert len(printed) == 4
        gdb("break seen", "reverse-continue")
        assert gdb.value("value") == printed[-1]
        gdb("delete", "thread 2", "set scheduler-locking on", "reverse-stepi")
        assert "pause" in gdb("backtrace 2")
        gdb("set scheduler-locking off", "break seen")
        values = []
        while "No more reverse-execution history" not in gdb("continue"):
            values.append(gdb.value("value"))
        assert values == printed


def test_a_process_whose_pages_are_hidden_keeps_its_past(build):
    """So many calls leave the replayer behind, but no snapshot can be taken for it."""
    program = build("hides_and_lags.c", text="""#include <sys/prctl.h>
        #include <unistd.h>
        void done(void) {}
        int main(void) {
            prctl(PR_SET_DUMPABLE, 0);
            for (int round = 0; round < 3; round++, usleep(150000))
                for (int i = 0; i < 100000; i++) getppid();
            done();
        }""")
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.getuid() == 0)
    with Gdb(program, stub=VALUES, trstub=[*powerless, "trstub"]) as gdb:
        gdb("break done", "continue", "reverse-finish")
        assert "main" in gdb("frame")
