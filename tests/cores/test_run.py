"""trstub run: when it saves, what the report says, and where the core goes."""

import json
import os
import re
import resource
import signal
import stat
from pathlib import Path

import pytest

from harness import Background, run
from harness.processes import wait_until

CRASHES = {  # how, to the native status and the function to blame
    "return": (-signal.SIGSEGV, "damage_return"),
    "pointer": (-signal.SIGSEGV, "damage_pointer"),
    "heap": (-signal.SIGABRT, "damage_heap"),
    "stack": (-signal.SIGSEGV, "damage_stack"),
    "thread": (-signal.SIGSEGV, "damage_memory"),
    "child": (100 + signal.SIGSEGV, "damage_memory"),
    "asan": (1, "damage_memory"),
}


def files():
    return sorted(str(path) for path in Path().rglob("*") if not path.is_dir())


def info(path):
    return json.loads(run(["trview", "info", "--json", path]).stdout)


def in_gdb(core, *commands):
    options = [word for command in commands for word in ("-ex", command)]
    return run(["trstub", "gdb", "--core", core, "-nx", "-batch", *options], merge=True).stdout


def limit(kind, size):
    return lambda: resource.setrlimit(kind, (size, size))


@pytest.mark.parametrize("how, optimization", [
    *((how, "-O0") for how in CRASHES), ("return", "-O2"), ("pointer", "-O2"), ("stack", "-O2")])
def test_each_reader_blames_the_function_that_did_the_damage(build, how, optimization):
    status, culprit = CRASHES[how]
    command = [build("crashes.c", optimization), how]
    if how == "asan":
        command = [build("crashes.c", optimization, "-fsanitize=address"), "memory"]
    run(command, status=status, preexec_fn=limit(resource.RLIMIT_CORE, 0))

    report = run(["trstub", "run", "--size", "64k", "--", *command], status=status).stderr
    core, = files()
    assert re.search(rf"^=> .*{culprit}\S* at crashes.c:\d+", report, re.M)
    assert report.endswith(f"trstub gdb --core {core}\n")
    assert re.fullmatch(r"trstub\.\d+\.core", core)
    assert re.search(rf"^=> .*{culprit}", run(["trview", "history", core]).stdout, re.M)
    shown = in_gdb(core, "reverse-stepi", "info record", "echo stack:\\n", "bt 12")
    assert "Replay in progress" in shown
    assert culprit in shown.partition("stack:")[2]


def test_the_report_says_what_other_threads_wait_in(build):
    report = run(["trstub", "run", build("crashes.c"), "thread"], status=-signal.SIGSEGV).stderr
    assert re.search(r'"culprit" took SIGSEGV .* at 0x0\n', report)
    assert len(re.findall(r"is in wait_for_ever at crashes.c:\d+, inside read", report)) == 2
    assert re.search(r"is in with_threads .* inside pause", report)


@pytest.mark.parametrize("how, status", [
    ("exit", 3), ("alternate", 3), ("nested", 3), ("abort", -signal.SIGABRT),
    ("raise", -signal.SIGSEGV), ("return", -signal.SIGSEGV), ("hang", -signal.SIGTERM)])
def test_a_caught_fault_is_saved_as_it_was_before_the_handler(build, how, status):
    recorder = "step" if how == "return" else "soft"
    program = build("catcher.c", "-static")
    report = run(["trstub", "run", "--recorder", recorder, "--size", "4k", "-o", "core", program,
                  how], status=status).stderr
    assert files() == ["core"]
    assert "caught SIGSEGV, and then" in report
    assert re.search(r"> +damage .*\n> +touch_page .*\n=> .* in touch_page", report)
    assert "chatter" not in report
    assert re.search(r"#1 .* in damage .*\n#2 .* in main", in_gdb("core", "bt"))


def test_a_fault_whose_handler_has_no_room_keeps_its_address(build):
    report = run(["trstub", "run", build("catcher.c"), "no-room"], status=-signal.SIGSEGV).stderr
    assert "stack overflow" in report and "caught" not in report


@pytest.mark.parametrize("how", ["mend", "jump", "jump-alternate", "busy"])
def test_a_fault_is_forgotten_once_its_handler_is_left(build, how):
    assert run(["trstub", "run", build("catcher.c"), how, "500"], status=4).stderr == ""
    assert files() == []


def test_history_runs_on_through_forgotten_faults(build):
    report = run(["trstub", "run", "-o", "core", build("catcher.c"), "jump-crash", "7"],
                 status=-signal.SIGSEGV).stderr
    assert "caught" not in report and "damage" in report
    assert [thread["gaps"] for thread in info("core")["threads"]] == [0]
    assert re.search(r" 7 +mend\n", run(["trview", "report", "core"]).stdout)


def test_a_forgotten_fault_leaves_no_old_history_behind(build):
    run(["trstub", "run", "--size", "4k", "-o", "core", build("catcher.c"), "jump-crash", "1",
         "100000"], status=-signal.SIGSEGV)
    assert [thread["gaps"] for thread in info("core")["threads"]] == [0]
    assert "mend" not in run(["trview", "report", "core"]).stdout


def test_rusts_own_handler_does_not_hide_a_stack_overflow(build):
    program = build("deep.rs", text="""
        #[inline(never)]
        fn descend(n: u64) -> u64 { if n == u64::MAX { 0 } else { descend(n + 1) + 1 } }
        fn main() { println!("{}", descend(0)); }""")
    report = run(["trstub", "run", program], status=-signal.SIGABRT).stderr
    assert "caught SIGSEGV, and then died of SIGABRT" in report
    assert re.search(r"^=> .*descend", report, re.M)


@pytest.mark.parametrize("script, status", [
    ("exit 3", 3), ("kill -TERM $$", -signal.SIGTERM), ("trap '' QUIT; kill -QUIT $$", 0),
    ("trap 'exit 0' QUIT; kill -QUIT $$", 0), ("sleep 100 & kill -KILL $!; wait", 0)])
def test_an_end_that_is_no_crash_saves_nothing(script, status):
    assert "trstub" not in run(["trstub", "run", "sh", "-c", script], status=status).stderr
    assert files() == []


def test_on_exit_saves_a_failure_and_not_a_success():
    run(["trstub", "run", "--on-exit", "sh", "-c", "yes | head -1"])
    assert files() == []
    run(["trstub", "run", "--on-exit", "-o", "core", "sh", "-c", "exit 3"], status=3)
    assert info("core")["processes"][0]["exit"] == "exited with status 3"


@pytest.mark.parametrize("whole_group", [False, True])
def test_on_exit_saves_a_hang_that_is_terminated(build, whole_group):
    with Background(["trstub", "run", "--on-exit", "-o", "core", build("service.c")]) as stub:
        stub.expect("ready")
        stub.send("one")
        stub.expect("answered")
        (os.killpg if whole_group else os.kill)(stub.pid, signal.SIGTERM)
        assert stub.wait() == -signal.SIGTERM
    assert "died of SIGTERM" in stub.output and re.search("is in (heart)?beat", stub.output)
    assert "serve" in in_gdb("core", "thread apply all bt")


def test_after_sigkill_the_history_is_saved_without_memory(build):
    with Background(["trstub", "run", "-o", "core", build("service.c")],
                    env={"SECRET": "swordfish"}) as stub:
        pid = int(stub.expect(r"ready (\d+)\n")[1])
        stub.send("one")
        stub.expect("answered")
        os.kill(pid, signal.SIGKILL)
        assert stub.wait() == -signal.SIGKILL
    assert b"swordfish" not in Path("core").read_bytes()
    history = run(["trview", "history", "core"]).stdout
    assert "answer" in history and "beat" in history
    shown = in_gdb("core", "break answer", "reverse-continue", "info sharedlibrary")
    assert "Breakpoint 1, answer" in shown and "libc.so" in shown


@pytest.mark.parametrize("ending", ["duration", "interrupt"])
def test_attaching_saves_every_thread_and_lets_the_process_go(build, ending):
    with Background([build("service.c")]) as service:
        service.expect("ready")
        maps = Path(f"/proc/{service.pid}/maps")
        service.send("before")
        service.expect("answered before")
        before = maps.read_text()
        duration = ["--duration", "300ms"] if ending == "duration" else []
        with Background(["trstub", "run", "-o", "core", "-p", service.pid, *duration]) as stub:
            if not duration:
                wait_until(lambda: maps.read_text() != before)
                os.kill(stub.pid, signal.SIGINT)
            assert stub.wait() == 0
        assert "wait_for_line" in stub.output and re.search("is in (heart)?beat", stub.output)
        assert len(info("core")["threads"]) == 2
        service.send("after")
        service.expect("answered after")
        assert maps.read_text() == before


def test_an_attached_process_that_crashes_is_saved(build):
    with Background([build("service.c")]) as service:
        service.expect("ready")
        with Background(["trstub", "run", "-o", "core", "-p", service.pid]) as stub:
            wait_until(lambda: "trstub" in Path(f"/proc/{service.pid}/maps").read_text())
            service.send("crash")
            assert (stub.wait(), service.wait()) == (128 + signal.SIGABRT, -signal.SIGABRT)
    assert re.search(r"=> .* in answer .* inside abort", stub.output)


def test_snapshots_are_bounded_and_the_program_goes_on(build):
    result = run(["trstub", "run", "--snapshot-on", "harmless", "--max-snapshots", "3", "-o", "s",
                  build("crashes.c"), "memory"], status=-signal.SIGSEGV)
    assert files() == ["s", "s.2", "s.3", "s.4"]
    assert "$1 = 2\n" in in_gdb("s.3", "print counter")
    assert "died of SIGSEGV" in result.stderr.rpartition("last snapshot")[2]


def test_snapshots_find_inlined_functions_and_those_of_children(build):
    program = build("inlined.cc", "-O2", text="""
        #include <sys/wait.h>
        #include <unistd.h>
        volatile int total;
        namespace shop { static inline void refund(int amount) { total -= amount; } }
        __attribute__((noinline)) void settle(int amount) { total += 1; shop::refund(amount); }
        int main() { if (!fork()) settle(5); wait(nullptr); }""")
    result = run(["trstub", "run", "--snapshot-on", "refund", "--snapshot-on", "shop::refund",
                  "--snapshot-on", "setle", "sh", "-c", f"{program}; true"])
    assert len(files()) == 1 and "settle" in result.stderr
    assert "--snapshot-on setle: no program or library had such a function" in result.stderr


def plugin_host(build):
    library = build("plugin.c", "-shared", "-fPIC", output="libplugin.so",
                    text="int plugin_work(int n) { return n + 1; }")
    return [build("host.c", text="""
        #include <dlfcn.h>
        int main(int argc, char **argv) {
            int (*work)(int);
            for (int i = 0; i < 2; i++) {
                void *library = dlopen(argv[1], RTLD_NOW);
                work = dlsym(library, "plugin_work");
                work(i);
                dlclose(library);
            }
            return argc > 2 ? work(2) : 0;
        }"""), library]


def test_snapshots_follow_a_library_that_comes_and_goes(build):
    run(["trstub", "run", "--snapshot-on", "plugin_work", *plugin_host(build)])
    assert len(files()) == 2


def test_a_core_names_the_functions_of_an_unloaded_library(build):
    run(["trstub", "run", "-o", "core", *plugin_host(build), "stale"], status=-signal.SIGSEGV)
    assert re.search(r" 2 +plugin_work\n", run(["trview", "report", "core"]).stdout)
    assert re.search(r"libplugin.so \(unloaded\)", run(["trview", "info", "core"]).stdout)


def test_slower_than_fires_while_the_call_is_stuck(build):
    with Background(["trstub", "run", "--slower-than", "answer=100ms", "-o", "core",
                     build("service.c")]) as stub:
        stub.expect("ready")
        stub.send("slow")
        stub.expect("a call to answer that has taken over 100ms")
        stub.expect("trstub gdb --core core")
        assert "answered" not in stub.output
        stub.send("go on")
        stub.expect("answered slow")
        stub.process.stdin.close()
        assert stub.wait() == 0
    assert files() == ["core"]
    assert re.search(r"in wait_for_line .*\n.* in answer ", in_gdb("core", "bt"))


def test_slower_than_ignores_calls_that_have_ended(build):
    program = build("quick.c", text="""
        #include <setjmp.h>
        #include <unistd.h>
        jmp_buf out;
        void quick(int leave) { if (leave) longjmp(out, 1); }
        void slow(int leave) { usleep(1200000); }
        void (*steps[])(int) = {quick, slow};
        int main() {
            if (!setjmp(out)) quick(1);
            for (int i = 0; i < 2; i++) steps[i](0);
        }""")
    assert run(["trstub", "run", "--slower-than", "quick=1s", program]).stderr == ""


def test_a_signal_to_trstub_asks_for_a_snapshot(build):
    with Background(["trstub", "run", "--snapshot-on-signal", "USR1", build("service.c")]) as stub:
        pid = stub.expect(r"ready (\d+)\n")[1]
        for _ in range(2):
            os.kill(stub.pid, signal.SIGUSR1)
            stub.expect("trstub gdb --core")
        stub.send("still")
        stub.expect("answered still")
        assert files() == [f"trstub.{pid}.2.core", f"trstub.{pid}.core"]


def test_threads_limits_whose_history_is_kept(build):
    run(["trstub", "run", "--threads", "culp*", "-o", "core", build("crashes.c"), "thread"],
        status=-signal.SIGSEGV)
    culprit, main, *_ = info("core")["threads"]
    assert culprit["instructions"] > 0 and main["instructions"] == 0


def test_keep_removes_only_our_own_oldest_cores(build):
    Path("cores").mkdir()
    Path("cores/other.core").touch()
    program = build("crashes.c")
    report = run(["trstub", "run", "-o", "cores/", "--keep", "2", "sh", "-c",
                  f"for i in 1 2 3 4; do {program} memory; done"], status=139).stderr
    saved = re.findall(r"--core (\S+)", report)
    assert len(saved) == 4 and files() == sorted(["cores/other.core", *saved[2:]])


def test_a_core_is_private_and_follows_no_planted_link(build):
    Path("victim").write_text("precious")
    os.symlink("victim", "core")
    run(["trstub", "run", "-o", "core", build("crashes.c"), "memory"], status=-signal.SIGSEGV,
        umask=0)
    assert Path("victim").read_text() == "precious"
    assert os.lstat("core").st_mode == stat.S_IFREG | 0o600


def test_the_default_name_replaces_nothing():
    run(["trstub", "run", "sh", "-c", "ln -s victim trstub.$$.core; kill -SEGV $$"],
        status=-signal.SIGSEGV)
    second, link = files()
    assert second == link.replace(".core", ".2.core") and not Path(link).exists()


@pytest.mark.parametrize("output, cause", [("/dev/full", "No space left"), ("core", "too large")])
def test_a_core_that_cannot_be_written_still_gives_the_report(build, output, cause):
    def restrict():
        limit(resource.RLIMIT_CORE, 0)()
        limit(resource.RLIMIT_FSIZE, 100000 if output == "core" else resource.RLIM_INFINITY)()

    report = run(["trstub", "run", "--recorder", "step", "-o", output,
                  build("crashes.c", "-static"), "heap"], status=-signal.SIGABRT,
                 preexec_fn=restrict).stderr
    assert "damage_heap" in report and f"cannot save the core as {output}" in report
    assert cause in report and files() == []
    assert stat.S_ISCHR(os.stat("/dev/full").st_mode)


@pytest.mark.parametrize("options, status, message", [
    (["-o", "absent/core"], 1, "cannot write in absent/"),
    (["-o", "core", "--keep", "2"], 2, "-o DIR/"),
    (["--duration", "1s"], 2, "goes with -p"),
    (["-p", "1"], 2, "not both"),
    (["--slower-than", "main"], 2, "parse=50ms"),
    (["--slower-than", "main=5"], 2, "--slower-than"),
    (["--snapshot-on-signal", "KILL"], 2, "USR1"),
])
def test_bad_options_are_refused_before_the_program_starts(options, status, message):
    assert message in run(["trstub", "run", *options, "touch", "ran"], status=status).stderr
    assert files() == []


GUARDED = """
#include <stdlib.h>
#include <sys/mman.h>
int main(void)
{
    char *low = mmap((void *)0x100000, 8192, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    low[4096] = 1;
    if (madvise(low, 4096, 102 /* MADV_GUARD_INSTALL */))
        return 77;
    abort();
}
"""


def test_a_page_that_cannot_be_read_does_not_cut_the_core(build):
    result = run(["trstub", "run", "-o", "core", build("guarded.c", text=GUARDED)], status=None)
    if result.returncode == 77:
        pytest.skip("this kernel has no guard pages")
    assert "cut short" not in result.stderr and not info("core")["cut"]
