"""A thread that is blocked keeps its history through a flush, and its wake-up through a stop."""

import re

import pytest
from harness import Background, Gdb, run
from harness.debugger import pipe_target

MOVED_WAITER = """
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>
static int first, second;
static void *wait_on_first(void *timeout)
{
    return (void *)syscall(SYS_futex, &first, FUTEX_WAIT, 0, timeout);
}
void moved(void) {}
int main(int argc, char **argv)
{
    pthread_t waiters[2];
    pthread_create(&waiters[0], 0, wait_on_first, 0);
    pthread_create(&waiters[1], 0, wait_on_first, &(struct timespec){1000000});
    for (int count = 0; count < 2; usleep(1000))
        count += syscall(SYS_futex, &first, FUTEX_CMP_REQUEUE, 0, 2, &second, 0);
    if (argc > 1)
        pthread_kill(waiters[0], SIGWINCH);
    moved();
    dprintf(1, "moved\\n");
    getchar();
    syscall(SYS_futex, &second, FUTEX_WAKE, 2);
    for (int i = 0; i < 2; i++) {
        void *result;
        pthread_join(waiters[i], &result);
        dprintf(1, "result %ld;", (long)result);
    }
}
"""
BOTH_WOKEN = "result 0;result 0;"


@pytest.fixture
def program(build):
    return build("moved_waiter.c", "-pthread", text=MOVED_WAITER)


@pytest.mark.parametrize("attacher", ["run", "gdb"])
def test_attaching_leaves_no_waiter_asleep(program, attacher):
    with Background([program]) as process:
        process.expect("moved")
        if attacher == "run":
            run(["trstub", "run", "--duration", "20ms", "-o", "core", "-p", process.pid])
        else:
            with Gdb(program, target=pipe_target(["--attach", "-", process.pid])) as gdb:
                gdb("detach")
        process.send("")
        process.expect(BOTH_WOKEN)


@pytest.mark.parametrize("options, arguments", [(["--snapshot-on", "moved"], []), ([], ["signal"])],
                         ids=["snapshot", "ignored-signal"])
def test_a_stop_leaves_no_waiter_asleep(program, options, arguments):
    result = run(["trstub", "run", *options, "--", program, *arguments], input="")
    assert BOTH_WOKEN in result.stdout


@pytest.mark.parametrize("saving", [["run", "--snapshot-on", "pthread_exit"], ["record"]],
                         ids=["core", "trace"])
def test_a_thread_that_sleeps_through_a_flush_keeps_its_history(build, saving):
    program = build("transparent/blocked.c", "-O1", "-lm")
    run(["trstub", *saving, "--recorder", "soft", "-o", "saved", "--", program, "cache_is_flushed"])
    assert re.search(r"gaps +0\n", run(["trview", "info", "saved"]).stdout)
    calls = int(re.search(r"(\d+) +mix\n", run(["trview", "report", "saved"]).stdout)[1])
    assert calls == 3001000 if saving == ["record"] else calls > 50000
