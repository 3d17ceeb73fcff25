"""The pt and bts recorders, on simulated machines and, where there is one, on a real one."""

import errno
import json
import re
import signal

import pytest
from harness import Gdb, run
from harness.oracle import assert_exact, assert_same, recording, single_step, workload
from harness.random_flow import random_workload
from harness.simulated import BROADWELL, Machine, instructions_by_thread

each_recorder = pytest.mark.parametrize("recorder", ["pt", "bts"])
each_format = pytest.mark.parametrize("format", ["pt", "bts"])
ROUNDS = 1200


def plain_gaps(history):
    return ["gap" if isinstance(item, str) else item for item in history]


@each_recorder
@pytest.mark.parametrize("name,format", [("longjmp.c", "pt"), (4, "bts"),
                                         ("instructions.S", "pt"), ("instructions.S", "bts")])
def test_history_is_exact(build, recorder, format, name):
    program = workload(build, name) if isinstance(name, str) else random_workload(build, name)
    with recording(program, recorder, format, trstub=Machine(build).trstub) as gdb:
        truth = single_step(build, gdb, program)
        gdb("stepi 7", "info record", "continue")
        assert_exact(gdb, truth)


def test_pt_follows_signals_exactly(build):
    program = workload(build, "signals.c")
    with recording(program, "pt", "bts", trstub=Machine(build).trstub) as gdb:
        truth = single_step(build, gdb, program)
        gdb("continue")
        assert_exact(gdb, truth)


def test_bts_loses_only_the_way_on_from_each_sigreturn(build):
    program = workload(build, "signals.c")
    with recording(program, "bts", "pt", trstub=Machine(build).trstub) as gdb:
        truth = single_step(build, gdb, program).addresses
        gdb("continue")
        restorer = gdb.value("&__restore_rt")
        history = plain_gaps(gdb.history())
        pattern = " ".join(map(str, history)).replace("gap", f"{restorer}( \\d+){{1,30}}?")
        assert re.fullmatch(pattern, " ".join(map(str, truth)))
        assert 0 < history.count("gap") <= truth.count(restorer)


@each_recorder
def test_a_jump_by_the_debugger_lists_nothing_that_did_not_run(build, recorder):
    program = build("skip.c", text='int main(void) { __asm__("here: .rept 9; nop; .endr"); }')
    with Gdb(program, stub=["--recorder", recorder], trstub=Machine(build).trstub) as gdb:
        gdb("tbreak *here", "continue", "record btrace bts")
        here = gdb.value("&here")
        gdb("stepi 2", "set $pc += 3", "stepi 2")
        assert gdb.history() == [here, here + 1, here + 5, here + 6]


def test_pt_reaches_gdb_untouched(build):
    machine = Machine(build)
    emitted = machine.log("emitted")
    with recording(workload(build, "instructions.S"), "pt", "pt", trstub=machine.trstub) as gdb:
        before = emitted.stat().st_size
        gdb("continue")
        reply = gdb("maint packet qXfer:btrace:read:all:0,fff")
    assert 'family="6" model="94" stepping="3"' in reply
    sent = bytes.fromhex(re.search("<raw>(.*)</raw>", reply)[1])
    assert sent == emitted.read_bytes()[before:].lstrip(b"\0")


@each_format
def test_a_cpu_that_libipt_does_not_know_gets_its_workarounds(build, format):
    program = workload(build, "instructions.S")
    machine = Machine(build, model=0xfe, bdm70=True)
    with recording(program, "pt", format, trstub=machine.trstub) as gdb:
        truth = single_step(build, gdb, program)
        gdb("stepi 3", "continue")
        assert_exact(gdb, truth)


def test_bts_follows_a_thread_to_every_kind_of_core(build):
    program = workload(build, "longjmp.c")
    machine = Machine(build, model=0x9a, migrate_every=100)
    with recording(program, "bts", "pt", trstub=machine.trstub) as gdb:
        truth = single_step(build, gdb, program)
        gdb("continue")
        assert_exact(gdb, truth)


def workers_histories(gdb):
    """Each worker's history up to parked(), by which they have run the same way every time."""
    parked, histories = gdb.value("parked"), []
    for thread in re.findall(r"^[* ] +(\d+) ", gdb("info threads"), re.M):
        gdb(f"thread {thread}")
        history = plain_gaps(gdb.history())
        if parked in history:
            histories.append(history[:history.index(parked)])
    return histories


def histories_in_gdb(program, args, stub, format="pt", **options):
    with Gdb(program, args=args, stub=stub, **options) as gdb:
        gdb("tbreak main", "continue", f"record btrace {format}")
        assert "SIGABRT" in gdb("continue")
        return workers_histories(gdb)


def histories_in_core(program, args, stub, trstub):
    run([*trstub, "run", *stub, "-o", "core", "--", program, *args], status=-signal.SIGABRT)
    with Gdb(program, target="target remote | trstub --core core") as gdb:
        return workers_histories(gdb)


@pytest.fixture(scope="module")
def workers(build):
    """The program, and what `step` says of its two workers."""
    program = build("workers.c", "-O1", "-static")
    return program, histories_in_gdb(program, [2, ROUNDS], ["--recorder", "step"])


@each_recorder
@pytest.mark.parametrize("read", [histories_in_gdb, histories_in_core])
@pytest.mark.parametrize("trial", ["exec", "wrap", "overflow"])
def test_threads_have_the_history_that_step_gives(build, workers, recorder, read, trial):
    program, stepped = workers
    machine = Machine(build, overflow_at=6000 * (trial == "overflow"))
    args = [2, ROUNDS] + ["exec"] * (trial == "exec")
    stub = ["--recorder", recorder] + ["--size", "4k"] * (trial == "wrap")
    histories = read(program, args, stub, trstub=machine.trstub)
    assert len(histories) == len(stepped) == 2
    for history in histories:
        truth = max(stepped, key=lambda truth: truth[-300:] == history[-300:])
        if trial == "wrap":
            assert 500 < len(history) < len(truth)
            truth = truth[-len(history):]
        elif trial == "overflow":
            gap = history.index("gap")
            lost = len(truth) - len(history) + 1
            assert 5950 < gap <= 6000 and 500 <= lost < 600
            truth = [*truth[:gap], "gap", *truth[gap + lost:]]
        assert history == truth


@pytest.fixture
def reloader(build):
    libraries = [
        build(f"{name}.c", "-shared", "-fPIC", "-nostdlib", output=f"lib{name}.so", text=text)
        for name, text in [("first", "int first(int n) { while (n < 9) n++; return n; }"),
                           ("second", "int second(int n) { return n > 1 ? n * 7 : 1; }")]]
    return workload(build, "reload.c", '-DFIRST="{}"'.format(libraries[0]),
                    '-DSECOND="{}"'.format(libraries[1]), "-Wl,-z,now")


@pytest.mark.parametrize("recorder,counter", [("pt", 3 << 56), ("bts", 0)])
def test_replaced_code_is_a_gap_in_gdb_and_whole_in_a_core(build, reloader, recorder, counter):
    with recording(reloader, recorder, "pt", trstub=Machine(build, counter=counter).trstub) as gdb:
        truth = single_step(build, gdb, reloader).addresses
        gdb("continue", "monitor core core")
        page = gdb.value("second") >> 12
        start = next(i for i, address in enumerate(truth) if address >> 12 == page)
        end = next(i for i in range(start, len(truth)) if truth[i] >> 12 != page)
        history = plain_gaps(gdb.history())
        # Blocks that happen to have the same bytes in both libraries may stay.
        assert "gap" in history[start:end]
        assert_same(gdb, history[:start], truth[:start])
        assert_same(gdb, history[end - len(truth):], truth[end:])
    info = run(["trview", "info", "core"]).stdout
    assert re.search(rf"instructions +{len(truth)}\n +gaps +0", info)
    assert re.search(r"\bfirst\b.*\bsecond\b", run(["trview", "insns", "core"]).stdout, re.S)


@each_recorder
def test_locked_memory_is_shared_among_threads(build, recorder):
    program = build("workers.c", "-O1", "-static")
    machine = Machine(build, locked_pages=600)
    with Gdb(program, args=[12, 20], stub=["--recorder", recorder], trstub=machine.trstub) as gdb:
        gdb("tbreak main", "continue", "record btrace", "continue")
        work = gdb.value("work")
        assert [work in history for history in workers_histories(gdb)] == [True] * 12
        gdb("thread 1")
        assert all(isinstance(address, int) for address in gdb.history())
        assert gdb.value("work") != gdb.history()[0] < gdb.value("main") + 64
        assert "trace buffer is now at most 128 KiB; raise 'ulimit -l'" in gdb.output
        if recorder == "pt":
            assert re.findall(r"(\d+) KiB of history", gdb("monitor status")) == ["128"] * 13


def test_a_new_size_keeps_the_history(build):
    program = workload(build, "longjmp.c")
    with recording(program, "pt", "pt", trstub=Machine(build).trstub) as gdb:
        truth = single_step(build, gdb, program)
        gdb("stepi 500", "maint packet Qbtrace-conf:pt:size=0x8000", "maint packet Qbtrace:pt",
            "continue")
        assert "32 KiB" in gdb("monitor status")
        assert_exact(gdb, truth)


def test_holes_that_no_packet_shows_are_not_passed_off_as_history(build):
    machine = Machine(build, vmx_at=2000)
    with recording(workload(build, "longjmp.c"), "pt", "pt", trstub=machine.trstub) as gdb:
        gdb("continue")
        assert gdb.history() == []
        gdb("stepi 3")
        assert len(gdb.history()) == 3
        assert "a virtual machine stopped Intel PT" in gdb.output


def record_workers(machine, program, recorder, *args):
    run([*machine.trstub, "record", "--recorder", recorder, "-o", "trace", "--", program, *args],
        status=-signal.SIGABRT)
    return instructions_by_thread("trace")


@each_recorder
def test_a_whole_run_has_the_history_that_step_gives(build, workers, recorder):
    program, stepped = workers
    main, *threads = record_workers(Machine(build), program, recorder, 2, ROUNDS, "exec")
    assert sorted(thread[:len(truth)] for thread, truth in zip(threads, stepped)) == sorted(stepped)
    assert "gap" not in main and main.count(main[0]) == 2
    assert re.search(r"\b2 +main$", run(["trview", "report", "trace"]).stdout, re.M)


@pytest.mark.parametrize("counter", [(1 << 56) - 10**9, 100 << 56], ids=["crossing", "past"])
def test_calls_take_time_when_the_counter_outgrows_pt(build, counter):
    program = build("naps.c", "-static", text="""
        #include <unistd.h>
        void nap(void) { usleep(300000); }
        int main(void) { nap(); nap(); }""")
    run([*Machine(build, counter=counter).trstub, "record", "--recorder", "pt", "-o", "trace", "--",
         program])
    events = json.loads(run(["trview", "export", "--format", "chrome", "trace"]).stdout)
    edges = [event["ts"] for event in events["traceEvents"] if event["name"] == "nap"]
    assert len(edges) == 4 and edges == sorted(edges) and edges[-1] < 1e9
    assert min(edges[1] - edges[0], edges[3] - edges[2]) > 290e3  # a sleep is never shorter


@each_recorder
def test_filters_apply_while_recording(build, workers, recorder):
    run([*Machine(build).trstub, "record", "--recorder", recorder, "-F", "work", "-o", "trace",
         "--", workers[0], 2, 50], status=-signal.SIGABRT)
    report = run(["trview", "report", "trace"]).stdout
    assert re.search(r"\b2 +parked$", report, re.M) and "main" not in report


@pytest.mark.parametrize("recorder,pages", [("pt", 7), ("bts", 33)])
def test_a_ring_that_fills_leaves_a_gap_and_goes_on(build, recorder, pages):
    machine = Machine(build, deaf=True, locked_pages=pages)
    program = workload(build, "long_run.S", "-DLAPS=4000", "-static")
    run([*machine.trstub, "record", "--recorder", recorder, "-o", "trace", "--", program])
    listed, = instructions_by_thread("trace")
    with Gdb(program, target="") as gdb:
        lap = [gdb.value(f"&{label}") for label in ("first", "second", "third")]
        lap.append(lap[-1] + 2)
    in_loop = [item for item in listed if item in lap or item == "gap"]
    in_loop = in_loop[in_loop.index(lap[0]):]  # a longer start-up of libc's fills the ring too
    assert 100 < in_loop.index("gap") < len(in_loop) - 1000 and len(in_loop) < 4 * 4000
    for item, following in zip(in_loop, in_loop[1:]):
        assert "gap" in (item, following) or following == lap[(lap.index(item) + 1) % 4]
    assert "could not keep up" in run(["trview", "info", "trace"]).stdout


def test_a_caught_fault_keeps_the_history_before_it(build):
    program = build("caught.c", "-static", text='''
        #include <signal.h>
        #include <stdlib.h>
        static void idle(void) {}
        static void (*volatile pointer)(void) = idle;
        static void handler(int signal) { for (int i = 0; i < 3000; i++) pointer(); abort(); }
        static void culprit(void) { *(volatile int *)0 = 1; }
        int main(void) { signal(SIGSEGV, handler); culprit(); }''')
    report = run([*Machine(build).trstub, "run", "--size", "4k", "-o", "core", "--", program],
                 status=-signal.SIGABRT).stderr
    assert "culprit" in report and "<culprit+0>" in run(["trview", "insns", "core"]).stdout


def check(machine, *options):
    lines = run([*machine.trstub, "check", *options]).stdout.splitlines()
    return dict(line.split(None, 1) for line in lines)


def test_check_verifies_every_recorder(build):
    verdicts = check(Machine(build), "--verify")
    assert list(verdicts) == ["pt", "bts", "soft", "step"]
    for name in ("pt", "bts", "soft"):
        assert re.match(r"works, and lists the same \d{4,} instructions as step", verdicts[name])
    assert [name for name, text in verdicts.items() if "auto" in text] == ["pt"]


def test_check_finds_a_recorder_that_is_wrong(build):
    printed = run([*Machine(build, overflow_at=3000).trstub, "check", "--verify"], status=1).stdout
    assert re.search(r"^pt +is wrong.*^bts +is wrong.*^soft +works", printed, re.M | re.S)


@pytest.mark.parametrize("machine,pt,bts", [
    (dict(caps=BROADWELL, model=0x3d), "works; auto", "works"),
    (dict(vendor="AuthenticAMD", flags="", caps=None), "no Intel PT.*AMD", "no BTS.*AMD"),
    (dict(flags="hypervisor", caps=None), "virtual machine", "virtual machine"),
    (dict(flags="bts", caps=None, model=0x3a), "this CPU lacks it", "wrong addresses"),
    (dict(caps=None), "the kernel offers no", "works"),
    (dict(paranoid=3), "perf_event_paranoid is 3.*sysctl", "perf_event_paranoid is 3"),
    (dict(open_errno=errno.EPERM), "CAP_PERFMON", "CAP_PERFMON"),
    (dict(open_errno=errno.EBUSY), "in use by another program", "in use"),
    (dict(open_errno=errno.ENOENT), "no Intel PT", "no BTS"),
    (dict(open_errno=errno.EINVAL), "refuses", "refuses"),
    (dict(locked_pages=4), "locked memory.*ulimit -l", "locked memory"),
    (dict(silent=True, flags="bts intel_pt hypervisor"), "recorded nothing.*hypervisor", "nothing"),
])
def test_check_says_why_and_auto_falls_back(build, machine, pt, bts):
    machine = Machine(build, **machine)
    verdicts = check(machine)
    assert re.search(pt, verdicts["pt"]) and re.search(bts, verdicts["bts"])
    program = build("nothing.c", "-static", text="int main(void) {}")
    assert run([*machine.trstub, "run", "--stats", "stats", "--", program]).stderr == ""
    assert f"recorder={'pt' if pt.startswith('works') else 'soft'} " in open("stats").read()
    if not pt.startswith("works"):
        refusal = run([*machine.trstub, "run", "--recorder", "pt", "--", program], status=1)
        assert re.search(pt, refusal.stderr)


def real_verdict(recorder):
    return re.search(rf"^{recorder} +(.*)", run(["trstub", "check"]).stdout, re.M)[1]


def test_check_and_run_agree_on_this_machine():
    assert real_verdict("soft").startswith("works")
    works = real_verdict("pt").startswith("works")
    refusal = run(["trstub", "run", "--recorder", "pt", "--", "true"], status=int(not works)).stderr
    assert works or real_verdict("pt").removeprefix("does not work: ") in refusal


@each_recorder
@each_format
def test_on_real_hardware(build, workers, recorder, format):
    if not (verdict := real_verdict(recorder)).startswith("works"):
        pytest.skip(f"real {recorder} {verdict}")
    run(["trstub", "check", "--verify"])
    program, stepped = workers
    stub = ["--recorder", recorder]
    assert sorted(histories_in_gdb(program, [2, ROUNDS, "exec"], stub, format)) == sorted(stepped)
    assert sorted(histories_in_core(program, [2, ROUNDS], stub, ["trstub"])) == sorted(stepped)
