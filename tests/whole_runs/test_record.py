"""trstub record and trstub live: the file holds the whole run, however the run ends."""

import json
import os
import re
import resource
import shutil
import signal
import stat
from pathlib import Path

import pytest

from harness import Background, run
from harness.processes import wait_until

TRACE = "trstub.trace"


def record(*words, status=7, **options):
    return run(["setarch", "-R", "trstub", "record", *words], status=status, **options)


def view(*words):
    return run(["trview", *words]).stdout


def info(path=TRACE):
    return json.loads(view("info", "--json", path))


def call_counts(report):
    return {name: int(count) for count, name in re.findall(r" (\d+) +(\S+)$", report, re.M)}


def tree(*words):
    """Each thread's replay, without what differs from run to run."""
    lines = view("replay", "-f", "tid", *words).splitlines()
    threads = {}
    for tid, call in re.findall(r"\[ *(\d+)\] \| (.*)", "\n".join(lines)):
        threads.setdefault(int(tid), []).append(call)
    return sorted(threads.values())


def fib_calls(n):
    a, b = 1, 1
    for _ in range(n):
        a, b = b, a + b
    return 2 * a - 1


def test_call_counts_equal_uftraces(build):
    if not shutil.which("uftrace"):
        pytest.skip("uftrace is not installed")
    program = build("errands.c", "-pg")
    run(["uftrace", "record", "--no-libcall", "--no-event", program, "15", "delegate"], status=None)
    theirs = call_counts(run(["uftrace", "report", "--no-pager"]).stdout)
    record(program, "15", "delegate")
    ours = call_counts(view("report", "--no-libcall"))
    assert theirs["fib"] > 2 * fib_calls(15)
    theirs.pop("<0>", None)  # what uftrace makes of a longjmp
    assert {name: ours[name] for name in theirs} == theirs


def test_instruction_counts_equal_the_step_recorders(build):
    program = build("errands.c", "-static", "-O1")
    counts = []
    for options in (["--recorder", "step"], [], ["--no-time"]):
        record(*options, program, "10")
        thread, = info()["threads"]
        counts.append((thread["instructions"], thread["gaps"], tree("--nest-libcall")))
    assert counts[0] == counts[1] == counts[2] and counts[0][0] > 10000 and counts[0][1] == 0


def test_nothing_is_lost_of_a_long_run_with_threads_and_children(build):
    assert record(build("errands.c"), "26", "delegate").stdout == "121393\n"
    facts = info()
    assert not facts["cut"] and all(thread["gaps"] == 0 for thread in facts["threads"])
    assert [process["start"] for process in facts["processes"]] == ["launched", "forked", "exec"]
    assert [process["exit"] for process in facts["processes"]] == [
        "exited with status 7", "replaced by exec", "exited with status 0"]
    main, helper, child = facts["threads"]
    assert helper["name"] == "errands, then first, then second"
    assert call_counts(view("report", "--tid", helper["tid"]))["fib"] == fib_calls(26)
    assert re.search(r"main\(\) \{\n.*delegate\(\) \{\n", view("replay", "--tid", child["tid"]))


def test_a_sleep_counts_as_time(build):
    record(build("errands.c"), "1")
    assert 50 <= float(re.search(r"([\d.]+) ms .* nap\n", view("report"))[1])


def test_a_slow_disk_makes_the_program_wait(build):
    os.mkfifo("pipe")
    command = ["trstub", "record", "-o", "pipe", build("errands.c"), "31"]
    with Background(command) as stub, open("pipe", "rb") as pipe:
        assert not stub.read_more(1.5), "it ran to its end with nowhere to put the history"
        Path(TRACE).write_bytes(pipe.read())
        assert stub.wait() == 7
    assert call_counts(view("report", "-D", "40", "-N", "sort", "-N", "give_up",
                            "-N", "on_signal"))["fib"] == fib_calls(31)


def test_an_exec_by_a_second_thread_is_followed(build):
    program = build("second.c", text="""
        #include <pthread.h>
        #include <unistd.h>
        void *replace(void *argv) { execv(*(char **)argv, argv); return 0; }
        int main(int argc, char **argv) {
            pthread_t thread;
            execl("/absent", "absent", NULL);
            pthread_create(&thread, 0, replace, argv + 1);
            pause();
        }""")
    record(program, build("errands.c"), "5")
    counts = call_counts(view("report"))
    assert counts["replace"] == counts["nap"] == counts["execl"] == 1
    assert all(thread["gaps"] == 0 for thread in info()["threads"])


@pytest.mark.parametrize("options", [[], ["-N", "dl*"]])
def test_libraries_that_share_an_address_keep_their_own_names(build, options):
    libraries = [build(f"{name}.c", "-shared", "-fPIC", output=f"lib{name}.so",
                       text=f"static void {name}(void) {{}} void work(void) {{ {name}(); }}")
                 for name in ("apple", "melon")]
    host = build("swap.c", text="""
        #include <dlfcn.h>
        int main(int argc, char **argv) {
            for (int i = 0; i < 5; i++) {
                void *library = dlopen(argv[1 + i % 2], RTLD_NOW);
                ((void (*)(void))dlsym(library, "work"))();
                dlclose(library);
            }
        }""")
    record(*options, host, *libraries, status=0)
    counts = call_counts(view("report"))
    assert (counts["apple"], counts["melon"]) == (3, 2)


def test_a_library_that_is_made_unexecutable_before_it_goes_keeps_its_names(build):
    libraries = [build(f"{name}.c", "-shared", "-fPIC", "-nostartfiles", output=f"lib{name}.so",
                       text=f"static void {name}(void) {{}} void work(void) {{ {name}(); }}")
                 for name in ("apple", "melon")]
    host = build("swap.c", text="""
        #include <dlfcn.h>
        #include <sys/mman.h>
        int main(int argc, char **argv) {
            for (int i = 0; i < 4; i++) {
                void *library = dlopen(argv[1 + i % 2], RTLD_NOW);
                void (*work)(void) = dlsym(library, "work");
                dlclose(dlopen("libm.so.6", RTLD_NOW));
                work();
                mprotect((void *)((long)work & -4096), 4096, PROT_READ);
                dlclose(library);
            }
        }""")
    record(host, *libraries, status=0)
    counts = call_counts(view("report"))
    assert (counts["apple"], counts["melon"]) == (2, 2)


def test_the_timeline_of_make_shows_each_compiler(build):
    for name in "ab":
        Path(f"{name}.c").write_text(f"int {name};")
    Path("Makefile").write_text("all: a.s b.s\n%.s: %.c\n\tgcc -S $<\n")
    record("--no-time", "make", "-j2", status=0, env={"MAKEFLAGS": ""})
    assert len(re.findall(r"> cc1$", view("timeline"), re.M)) == 2


@pytest.mark.parametrize("filters", [
    ["-F", "sort"], ["-N", "fib"], ["-D", "3"], ["-F", "compare", "-D", "2", "-N", "qsort"],
    ["-F", "usleep"], ["-F", "give_up", "--nest-libcall", "-N", "_dl_*"], ["-t", "20000"]])
def test_filtering_while_recording_gives_what_filtering_afterwards_does(build, filters):
    command = [build("errands.c", "-Wl,-z,now"), "24", "delegate"]
    record("--no-time", "-o", "whole", *command)
    record("--no-time", *filters, *command)
    assert tree() == tree("whole", *filters)
    assert " ".join(filters[:2]) in info()["left_out"]


def test_a_time_filter_keeps_the_slow_calls_in_a_small_file(build):
    record("-t", "45ms", "-N", "fib", build("errands.c"), "28")
    assert os.stat(TRACE).st_size < 20000
    assert re.search(r"nap\(\) \{\n.* ms .*usleep\(\);", view("replay"))
    assert "nap" in view("history") and "nap" in view("graph")


@pytest.mark.parametrize("busy", [True, False])
def test_attaching_roots_the_calls_in_the_stack(build, busy):
    with Background([build("service.c"), *([] if busy else ["idle"])]) as service:
        service.expect("ready")
        wait_until(lambda: Path(f"/proc/{service.pid}/syscall").read_text().startswith("0 "))
        run(["trstub", "record", "-p", service.pid, "--duration", "1s"])
        service.send("after")
        service.expect("answered after")
    assert info()["processes"][0]["exit"] == "detached, and ran on" and not info()["cut"]
    graph = view("export", "--format", "dot")
    assert "wait_for_line" in graph and ("heartbeat" in graph) == busy
    folded = view("export", "--format", "folded")
    assert "main;serve;wait_for_line;fgets " in folded
    assert ("heartbeat;beat;usleep " in folded) == busy


@pytest.mark.parametrize("victim, number", [
    ("trstub", signal.SIGKILL), ("program", signal.SIGKILL), ("group", signal.SIGINT)])
def test_a_run_that_is_killed_reads_up_to_that_point(build, victim, number):
    with Background(["trstub", "record", build("service.c"), "idle"]) as stub:
        pid = int(stub.expect(r"ready (\d+)\n")[1])
        for request in range(3):
            stub.send(request)
            stub.expect("answered")
        if victim == "trstub":
            wait_until(lambda: call_counts(view("report")).get("wait_for_line") == 4)
        os.kill({"trstub": stub.pid, "program": pid, "group": -stub.pid}[victim], number)
        assert stub.wait() == -number
    assert call_counts(view("report"))["answer"] == 3
    assert info()["cut"] and info()["threads"][0]["gaps"] == 0


def test_a_crash_ends_the_trace_with_its_signal(build):
    record(build("crashes.c"), "thread", status=-signal.SIGSEGV,
           preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)))
    assert re.search(r'"culprit", which took SIGSEGV:\n.*damage_memory', view("replay"))
    assert info()["cut"]


def test_a_full_disk_cuts_the_trace_and_spares_the_program(build):
    with Background(["trstub", "record", build("service.c")]) as stub:
        stub.expect("ready")
        wait_until(lambda: "beat" in view("report"))
        resource.prlimit(stub.pid, resource.RLIMIT_FSIZE, (os.stat(TRACE).st_size + 100,) * 2)
        stub.expect("cannot write trstub.trace: File too large")
        stub.send("after")
        stub.expect("answered after")
        stub.process.stdin.close()
        assert stub.wait() == 0
    assert info()["cut"] and "beat" in view("report")


def test_an_earlier_trace_is_kept_unless_nothing_starts():
    record("true", status=0)
    record("sh", "-c", "exit 1", status=1)
    record("sh", "-c", "exit 2", status=2)
    assert "absent" in record("./absent", status=1).stderr
    assert sorted(os.listdir()) == [TRACE, f"{TRACE}.old"]
    assert info(f"{TRACE}.old")["processes"][0]["exit"] == "exited with status 1"
    assert os.stat(TRACE).st_mode == stat.S_IFREG | 0o600


@pytest.mark.parametrize("words, message", [
    (["record", "--no-time", "-t", "1ms"], "plain number"), (["record", "-F", "^("], "^("),
    (["live", "--no-such-thing"], "no-such-thing")])
def test_bad_filters_are_refused_before_the_program_starts(words, message):
    assert message in run(["trstub", *words, "--", "touch", "ran"], status=2).stderr
    assert os.listdir() == []


def test_live_replays_after_the_programs_output_and_leaves_no_file(build):
    shown = run(["trstub", "live", "-F", "nap", "--", build("errands.c"), "10"], status=7,
                env={"TMPDIR": "."}).stdout
    assert re.fullmatch(r"55\n#.*\n.*nap\(\) \{\n.*usleep\(\);\n.*\} /\* nap \*/\n", shown)
    assert os.listdir() == []
