"""trstub run --snapshot-on and --slower-than: which calls they find, and what they leave alone."""

import re
import shutil
from pathlib import Path

import pytest

from harness import Background, run
from harness.processes import wait_until


def reasons(*arguments, **options):
    report = run(["trstub", "run", "-o", "cores/", *arguments], **options).stderr
    return re.findall(r"\(process \d+\): (snapshot .*)", report)


def calls(*arguments):
    return [reason.removeprefix("snapshot at a call to ") for reason in reasons(*arguments)]


def cores():
    return sorted(Path("cores").iterdir())


NAMES = """
#include <unistd.h>
volatile int total;
namespace shop {
__attribute__((noipa)) void pay(int amount) { total += amount; }
__attribute__((noipa)) void pay(double amount) { total += amount; }
inline __attribute__((always_inline)) void tax(int amount) { total -= amount; }
struct Till { __attribute__((noipa)) int operator%(int n) { return n; } };
}
extern "C" {
__attribute__((noipa)) void pay_later(void) { total++; }
__attribute__((noinline)) static void cloned(int unused, int n) { total += n; }
}
int main(int argc, char **argv)
{
    shop::pay(1);
    shop::pay(2.0);
    shop::tax(argc);
    shop::Till() % 2;
    pay_later();
    cloned(argc, 7);
    getppid();
}
"""


@pytest.fixture
def names(build):
    return build("names.cc", "-O2", text=NAMES)


@pytest.mark.parametrize("pattern, expected", [
    ("shop::pay", ["shop::pay"] * 2), ("shop::pay(double)", ["shop::pay"]),
    ("_ZN4shop3payEi", ["shop::pay"]), ("pay", ["shop::pay"] * 2), ("^pay", ["pay_later"]),
    ("pay*", ["shop::pay", "shop::pay", "pay_later"]),
    ("^shop::(pay|tax)$", ["shop::pay", "shop::pay", "shop::tax"]),
    ("shop::tax(int)", ["shop::tax"]), ("_ZN4shop3taxEi", ["shop::tax"]),
    ("shop::Till::operator%", ["shop::Till::operator%"]),
    ("cloned", ["cloned"]), ("getppid", ["getppid"])])
def test_a_pattern_matches_names_or_their_last_parts(names, pattern, expected):
    assert calls("--snapshot-on", pattern, names) == expected


@pytest.mark.parametrize("option, advice", [
    ("--snapshot-on=mian", "did you mean main"), ("--snapshot-on=hop::pay", "no function"),
    ("--snapshot-on=libc:getppid", "no function"), ("--snapshot-on=main%return", "no function"),
    ("--slower-than=shop::tax=1s", "inlined everywhere")])
def test_what_cannot_match_is_refused_before_the_run(names, option, advice):
    assert advice in run(["trstub", "run", option, names], status=2).stderr


def test_what_never_matched_is_reported_at_the_end(names):
    report = run(["trstub", "run", "--snapshot-on", "mian", "--slower-than", "shop::tax=1s",
                  "--slower-than", "gone=1s", "env", names]).stderr
    absent = "no program or library had such a function; check the name with nm -C"
    assert report.splitlines() == [
        f"trstub: --snapshot-on mian: {absent}",
        "trstub: --slower-than shop::tax=1s: the function is inlined everywhere, and so has no "
        "calls to time; name its caller",
        f"trstub: --slower-than gone=1s: {absent}"]


COUNTER = """
#include <stdio.h>
void tick(int n) {}
int main(void)
{
    for (int i = 0; i < 5; i++)
        tick(i);
    printf("%x\\n", *(volatile unsigned char *)tick);
}
"""


@pytest.fixture
def counter(build):
    return build("counter.c", "-static", text=COUNTER)


@pytest.mark.parametrize("recorder", ["soft", "step"])
def test_the_core_stands_at_the_entry_and_has_no_hits(counter, recorder):
    result = run(["trstub", "run", "--recorder", recorder, "--snapshot-on", "tick",
                  "-o", "cores/", "--max-snapshots", "1", counter])
    core, = cores()
    assert re.search(r"=> +0x\w+ <tick\+0>", run(["trview", "insns", "-n", "1", core]).stdout)
    assert "tick" not in run(["trview", "events", core], status=None).stdout
    assert result.stdout == run([counter]).stdout


@pytest.mark.parametrize("recorder", ["soft", "step"])
def test_probes_go_on_after_the_last_snapshot(counter, recorder):
    report = run(["trstub", "run", "--recorder", recorder, "--snapshot-on", "tick",
                  "-o", "cores/", "--max-snapshots", "2", "--probe", "tick do count",
                  "--probe", "tick%return do count", counter]).stderr
    assert len(cores()) == 2
    assert re.findall(r"(\d+) hits?\n", report) == ["5", "5"]


def test_a_probe_that_takes_the_last_snapshot_ends_the_triggers(counter):
    result = run(["trstub", "run", "--snapshot-on", "tick", "--snapshot-on", "absent",
                  "--max-snapshots", "1", "--probe", "main do snapshot", counter])
    assert result.stdout == run([counter]).stdout
    assert "absent" not in result.stderr


def test_a_thread_that_is_not_recorded_still_triggers(build):
    program = build("late.c", text="""
        #include <pthread.h>
        #include <unistd.h>
        void watched(void) { usleep(500000); }
        void *work(void *unused) { usleep(2500000); watched(); return 0; }
        int main() { pthread_t t; pthread_create(&t, 0, work, 0); pthread_join(t, 0); }""")
    assert reasons("--threads", "nobody", "--snapshot-on", "watched", "--slower-than",
                   "watched=50ms", program) == [
        "snapshot at a call to watched", "snapshot of a call to watched that has taken over 50ms"]


def test_triggers_reach_an_attached_process(build):
    with Background([build("service.c")]) as service:
        service.expect("ready")
        with Background(["trstub", "run", "--snapshot-on", "answer", "-p", service.pid]) as stub:
            wait_until(lambda: "trstub" in Path(f"/proc/{service.pid}/maps").read_text())
            service.send("one")
            stub.expect("snapshot at a call to answer")
            service.expect("answered one")
            stub.process.terminate()
            assert stub.wait() == 0
        service.send("two")
        service.expect("answered two")


def test_a_program_that_is_rebuilt_in_place_is_read_again(build):
    first = build("first.c", text="void watched(void) {} int main() { watched(); }")
    second = build("second.c", text="""
        volatile int n;
        void before(void) { n += 2; n *= 3; }
        void watched(void) {}
        int main() { watched(); }""")
    shutil.copy(first, "program")
    script = f"./program; cat {second} >program; ./program"
    assert calls("--snapshot-on", "watched", "sh", "-c", script) == ["watched"] * 2
    shutil.copy(first, "program")
    assert "2 hits" in run(["trstub", "run", "--probe", "*:watched do count", "sh", "-c",
                            script]).stderr


def test_only_the_outermost_of_recursive_calls_is_timed(build):
    program = build("nested.c", text="""
        #include <unistd.h>
        void descend(int n) { if (n) descend(n - 1); else usleep(600000); }
        int main() { descend(3); }""")
    assert len(reasons("--slower-than", "descend=100ms", program)) == 1


def test_a_call_that_an_exception_has_left_is_not_slow(build):
    program = build("thrown.cc", text="""
        #include <unistd.h>
        void quick() { throw 1; }
        int main() { try { quick(); } catch (int) { usleep(2500000); } }""")
    assert reasons("--slower-than", "quick=2s", program) == []


def test_a_forked_child_is_timed_and_then_freed_of_breakpoints(build):
    program = build("forks.c", text="""
        #include <sys/wait.h>
        #include <unistd.h>
        void nap(int time) { usleep(time); }
        int main() {
            int status = 0;
            nap(0);
            if (!fork()) nap(1000000); else wait(&status);
            return status || *(volatile unsigned char *)nap == 0xcc;
        }""")
    assert len(reasons("--slower-than", "nap=500ms", "--max-snapshots", "1", program)) == 1
