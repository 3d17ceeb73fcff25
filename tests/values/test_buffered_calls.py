"""System calls that a thread notes by itself, without waiting for the stub."""

import os
import re

import pytest
from harness import run
from test_saved import printed_by, record, serving, values_going_back


@pytest.mark.parametrize("kind", ["many", "interrupted", "edges", "ping_pong", "queries", "saves"])
def test_a_replay_gets_every_result_and_byte(build, kind):
    printed = printed_by(record(build("simple_calls.c"), kind))
    run(["trstub", "check", "saved"])
    with serving() as gdb:
        assert values_going_back(gdb) == printed


@pytest.mark.parametrize("kind", ["many", "many_queries"])
def test_a_simple_call_does_not_wait_for_the_stub(build, kind):
    """On one core, each wait is a context switch. The program makes 60,000 calls."""
    result = run(["taskset", "-c", min(os.sched_getaffinity(0)), "trstub", "record", "--values",
                  "-o", "saved", "--", build("simple_calls.c"), kind])
    assert int(re.search(r"core (\d+) times", result.stdout)[1]) < 15000


def test_a_wait_for_the_tsc_does_not_fill_the_log(build):
    count, = printed_by(record(build("simple_calls.c"), "spin"))
    assert count < 60000


def test_a_write_that_is_rightly_short_is_not_finished(build):
    """A second write would raise SIGXFSZ. The busy thread makes each call report its return."""
    record(build("short_write.c", text="""#include <fcntl.h>
        #include <pthread.h>
        #include <signal.h>
        #include <sys/resource.h>
        #include <unistd.h>
        void *busy(void *unused) { for (;;); }
        int main(void) {
            static char bytes[200];
            int fd = creat("limited", 0600);
            pthread_create(&(pthread_t){0}, NULL, busy, NULL);
            raise(SIGWINCH);
            usleep(300000);
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100});
            return write(fd, bytes, sizeof(bytes)) != 100;
        }"""))
