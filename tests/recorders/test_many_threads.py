"""With many threads, trstub asks the kernel for likely ones, and must still miss no stop."""

import re
import signal

import pytest

from harness import Background, run
from harness.views import trview

CROWD = r"""
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
pthread_barrier_t all;
const char *ending;
void *member(void *last)
{
    pthread_barrier_wait(&all);
    if (last && !strcmp(ending, "exec"))
        execl("/bin/sh", "sh", "-c", "exit 5", NULL);
    if (last && !strcmp(ending, "exit"))
        exit(6);
    if (last && !strcmp(ending, "crash"))
        abort();
    while (strcmp(ending, "join"))
        pause();
    return NULL;
}
int main(int argc, char **argv)
{
    pthread_t threads[200];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 65536);
    ending = argv[1];
    pthread_barrier_init(&all, NULL, 200);
    for (int i = 0; i < 200; i++)
        pthread_create(&threads[i], &small, member, i == 199 ? argv : NULL);
    for (int i = 0; i < 200; i++)
        pthread_join(threads[i], NULL);
    return 4;
}
"""


@pytest.mark.parametrize("ending, status",
                         [("join", 4), ("exec", 5), ("exit", 6), ("crash", -signal.SIGABRT)])
def test_a_crowd_ends_as_it_does_alone(build, ending, status):
    run(["trstub", "run", "-o", "core", build("crowd.c", text=CROWD), ending], status=status)
    if ending == "crash":
        assert len(re.findall(r"^thread \d+", trview("history", "core").stdout, re.M)) == 201


def test_busy_threads_among_idle_ones_lose_nothing(build):
    with Background(["trstub", "run", build("faults/counts_signals.c", "-O1")],
                    env={"IDLE_THREADS": "140"}) as stub:
        stub.expect("ready\n")
        for _ in range(3):
            stub.send("")
            assert stub.expect(r"(well|ill.*)\n")[1] == "well"
        stub.process.stdin.close()
        assert stub.wait() == 0
