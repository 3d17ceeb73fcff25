"""What the stub does at a breakpoint without GDB: conditions, dprintf and tracepoints."""

import re
from pathlib import Path

import pytest
from harness import Gdb, listening_stub, run
from harness.remote import Remote

LOG = ["--remote-debug", "--debug-file=log"]
CHILD_THEN_PARENT = """#include <unistd.h>
int visit(int n) { return n - 1; }
void done(void) {}
int main(void) { if (!FORK()) _exit(visit(1)); visit(2); done(); }
"""


@pytest.fixture(params=["0", "1"], ids=["plain", "recorded"])
def program(build, request, monkeypatch):
    monkeypatch.setenv("TRSTUB_RECORD", request.param)
    return build("debuggee.c")


def trace(gdb, place, *actions):
    gdb(f"trace {place}")
    Path("actions.gdb").write_text("\n".join(["actions", *actions, "end", ""]))
    gdb("source actions.gdb")


def frames(gdb):
    return int(re.search(r"(?:Collected|contains) (\d+) trace frames", gdb("tstatus"))[1])


@pytest.mark.parametrize("kind", ["break", "hbreak"])
def test_a_false_condition_never_reaches_gdb(program, kind):
    with Gdb(program, args=["sum", 1000], stub=LOG) as gdb:
        gdb("break ready", "continue", f"{kind} visit if n % 400 == 399 && counter > 0", "continue")
        assert gdb.value("n") == 399
        gdb("continue")
        assert gdb.value("n") == 799
        gdb("break done", "continue")
        assert gdb.value("counter") == 999_000
    assert Path("log").read_text().count("sent: T05") < 50


def test_a_condition_that_cannot_be_judged_stops(program):
    with Gdb(program) as gdb:
        shown = gdb("break visit if *(int *)n == 1", "continue")
        assert "Cannot access memory at address 0x0" in shown and gdb.value("n") == 0


def test_a_false_condition_on_the_programs_own_int3_skips_it(build):
    program = build("trap.c", text='int main(void) { asm("own_trap: int3"); }')
    with Gdb(program) as gdb:
        assert "exited normally" in gdb("break *own_trap if 0", "continue")


def test_history_runs_through_false_conditions(program):
    with Gdb(program) as gdb:
        gdb("break ready", "continue", "record btrace", "break visit if n == 7", "continue")
        history = gdb.history()
        assert history.count(gdb.value("visit")) == 8 and history.count(gdb.value("$pc")) == 7


def test_dprintf_prints_as_the_program_would(program):
    form = r"[%ld|%5d|%-5x|%#o|%+.3d|%08lX|%c|%s|%.2s|%7s|%%|%p]\t\\\n"
    values = "n, (int)-n, 255, 8, 5, n * 1000, 122, greeting, greeting, greeting, (void *)n"
    shown = {}
    for style in ("gdb", "agent"):
        with Gdb(program, args=["sum", 3], stub=LOG) as gdb:
            gdb(f"set dprintf-style {style}", f'dprintf visit,"{form}", {values}')
            shown[style] = re.findall(r"^\[\d.*", gdb("continue"), re.M)
    assert len(shown["gdb"]) == 3 and shown["agent"] == shown["gdb"]
    assert "cmds:" in Path("log").read_text()


@pytest.mark.parametrize("args, hits", [(["threads", 4, 300], 1200), (["timer", 2000], 2000)],
                         ids=["threads", "signals"])
def test_each_arrival_is_collected_once(program, args, hits):
    with Gdb(program, args=args) as gdb:
        gdb("break ready", "continue", "tvariable $total", "break done")
        trace(gdb, "visit", "teval $total += n")
        # Stops that GDB takes and resumes from come in between.
        gdb("break visit if n % 100 == 0", "ignore $bpnum 1000", "tstart", "continue", "tstop")
        assert frames(gdb) == hits and gdb.value("$total") * 2 == gdb.value("counter")


def test_frames_are_found_and_saved(program):
    with Gdb(program) as gdb:
        gdb("break ready", "continue", "break done")
        trace(gdb, "visit if n >= 4", "collect $regs, n, counter, *(char *)0",
              "collect/s greeting + 0")
        gdb("passcount 3", "tstart", "continue")
        assert "stopped by tracepoint" in gdb("tstatus")
        gdb("tsave saved")
        for source in ("live", "file"):
            assert frames(gdb) == 3
            gdb("tfind start", "tfind")
            assert [gdb.value(name) for name in ("n", "counter", "$rdi")] == [5, 20, 5]
            assert '"hello"' in gdb("print greeting") and "<unavailable>" in gdb("print go")
            gdb("tfind none")
            if source == "live":
                gdb("kill", "target tfile saved")


def test_while_stepping_follows_the_instructions(program):
    with Gdb(program, args=["sum", 2]) as gdb:
        gdb("tbreak *visit", "continue")
        path = []
        for _ in range(5):
            path.append(gdb.value("$pc"))
            gdb("stepi")
        trace(gdb, "*visit", "while-stepping 4", "collect $rip", "end")
        gdb("break done", "tstart", "continue", "tstop")
        assert frames(gdb) == 5
        for number, pc in enumerate(path):
            gdb(f"tfind {number}")
            assert gdb.value("$pc") == pc


@pytest.mark.parametrize("circular, first", [("off", True), ("on", False)])
def test_a_full_buffer_stops_the_run_or_drops_the_oldest(program, circular, first):
    with Gdb(program, args=["sum", 500]) as gdb:
        gdb("break ready", "continue", "break done", "set trace-buffer-size 1000",
            f"set circular-trace-buffer {circular}")
        trace(gdb, "visit", "collect counter")
        gdb("tstart", "continue")
        assert ("buffer was full" in gdb("tstatus")) == first
        if not first:
            gdb("tstop")
        count = frames(gdb)
        gdb(f"tfind {count - 1}")
        last = count - 1 if first else 499
        assert 1 < count < 500 and gdb.value("counter") == last * (last - 1)


def test_tracing_goes_on_without_the_client(program):
    with listening_stub(program, "blocked") as stub:
        connect = f"target remote {stub.address}"
        with Gdb(program, target=connect) as gdb:
            gdb("break ready", "continue", "set disconnected-tracing on")
            trace(gdb, "usleep", "collect counter")
            gdb("tstart", "detach")
        stub.expect("waiting")
        with Gdb(program, target=connect) as gdb:
            assert "Trace is running" in gdb("tstatus")
            assert "collect counter" in gdb("info tracepoints")
            before = frames(gdb)
            gdb("tbreak usleep", "continue")
            assert frames(gdb) > before


def share_an_address(gdb, inserted="on"):
    """Starts a trace run, and stops at a breakpoint that has the tracepoint's address."""
    gdb(f"set breakpoint always-inserted {inserted}", "tbreak ready", "continue", "break done")
    trace(gdb, "visit", "collect n")
    gdb("break visit", "tstart", "continue")
    assert gdb.value("n") == 0 and frames(gdb) == 1


@pytest.mark.parametrize("inserted", ["on", "off"])
def test_a_tracepoint_outlasts_a_breakpoint_at_its_address(program, inserted):
    with Gdb(program) as gdb:
        share_an_address(gdb, inserted)
        assert "done ()" in gdb("delete $bpnum", "continue")
        assert frames(gdb) == 10
        assert "exited normally" in gdb("tstop", "continue")


def test_a_breakpoint_outlasts_a_tracepoint_at_its_address(program):
    with Gdb(program) as gdb:
        share_an_address(gdb)
        gdb("tstop", "continue")
        assert gdb.value("n") == 1 and frames(gdb) == 1
        assert "done ()" in gdb("delete $bpnum", "continue")


def test_a_pass_count_leaves_the_breakpoint_at_its_address(program):
    with Gdb(program) as gdb:
        gdb("set breakpoint always-inserted on", "break ready", "continue")
        trace(gdb, "visit", "collect n")
        gdb("passcount 2", "break visit if n == 6", "tstart", "continue")
        assert gdb.value("n") == 6 and frames(gdb) == 2


@pytest.mark.parametrize("goes_on", ["on", "off"])
def test_a_lost_client_takes_only_its_own_breakpoints(program, goes_on):
    with listening_stub(program) as stub:
        connect = f"target remote {stub.address}"
        with Gdb(program, target=connect) as gdb:
            gdb(f"set disconnected-tracing {goes_on}")
            share_an_address(gdb)
            gdb.process.kill()  # so that it removes nothing
        stub.expect("Listening on")
        with Gdb(program, target=connect) as gdb:
            assert "done ()" in gdb("break done", "continue")
            assert frames(gdb) == (10 if goes_on == "on" else 1)


@pytest.mark.parametrize("fork", ["fork", "vfork"])
def test_a_breakpoint_removed_through_a_child_leaves_the_tracepoint(build, fork):
    """GDB would define the tracepoint again for each inferior, so this sends the packets itself."""
    program = build("forks.c", "-no-pie", f"-DFORK={fork}", text=CHILD_THEN_PARENT)
    visit = re.search(r"(\w+) T visit", run(["nm", program]).stdout)[1]
    with listening_stub(program) as stub, Remote(stub) as remote:
        remote("qSupported:multiprocess+;fork-events+;vfork-events+;swbreak+")
        for packet in ("QPassSignals:14", f"Z0,{visit},1", f"QTDP:1:{visit}:E:0:0", "QTStart"):
            assert remote(packet) == "OK"
        child = re.search(r"fork:(p\w+\.\w+);", remote("vCont;c"))[1]
        assert remote(f"Hg{child}") == remote(f"z0,{visit},1") == "OK"
        assert remote(f"vCont;c:{child}").startswith("W00")
        # A forked child has a copy of its parent's breakpoint, and a vforked one shares it.
        assert ("swbreak" if fork == "fork" else "vforkdone") in remote("vCont;c")
        if fork == "vfork":
            assert remote("vCont;c").startswith("W00")
        assert remote(f"qTP:1:{visit}") == "V1:0"
