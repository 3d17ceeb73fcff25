"""--on-cpu, against the CPU time that the program measures itself."""

import json

import pytest

from harness import run
from harness.views import record, report, trview, trview_json

IDLE = """
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
int ends[2];
void *idle(void *unused) { char byte; read(ends[0], &byte, 1); return unused; }
void nap(void) { for (int i = 0; i < 20; i++) usleep(10000); }
void spin(void) { for (volatile long i = 0; i < 1000000; i++) {} }
long cpu_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}
int main(void) {
    pthread_t thread;
    pipe(ends);
    for (int i = 0; i < 3; i++) pthread_create(&thread, 0, idle, 0);
    nap();
    long before = cpu_time();
    spin();
    printf("%ld", cpu_time() - before);
}
"""


@pytest.mark.parametrize("options", [[], ["-E", "sched"], ["-E", "sched", "-N", "pipe"]], ids=str)
def test_waiting_is_left_out(build, options):
    result = run(["trstub", "record", *options, build("idle.c", text=IDLE)], status=None)
    if result.returncode and "perf_event" in result.stderr:
        pytest.skip(result.stderr)
    measured = int(result.stdout)
    assert report()["idle"]["total"] > 500e6
    rows = report("--on-cpu")
    assert rows["nap"]["total"] + rows["idle"]["total"] < 20e6 and rows["usleep"]["calls"] == 20
    assert rows["spin"]["total"] > 0.3 * measured and "linux:schedule" not in rows
    assert ("-E sched" in trview("report", "--on-cpu").stderr) == (not options)

    whole = trview_json("graph", "--on-cpu")["graph"]["total"]
    assert whole == pytest.approx(rows["main"]["total"] + rows["idle"]["total"], rel=0.01)
    lines = trview("export", "--format", "folded", "--on-cpu").stdout.splitlines()
    assert sum(int(line.split()[-1]) for line in lines) == pytest.approx(whole, rel=0.01)
    events = json.loads(trview("export", "--format", "chrome", "--on-cpu").stdout)["traceEvents"]
    begin, end = (event["ts"] for event in events if event["name"] == "nap")
    assert end - begin == pytest.approx(rows["nap"]["total"] / 1000, abs=1)


def test_a_filtered_trace_needs_the_schedulers_events(build):
    record(build("idle.c", text=IDLE), options=["-N", "pipe"])
    assert "-E sched" in trview("report", "--on-cpu", status=1).stderr
