"""`record btrace`: what is recorded when, and how it is served."""

import re
from pathlib import Path

import pytest
from harness import Gdb, listening_stub

FORMATS = ["pt", "bts"]


@pytest.fixture
def program(build):
    return build("debuggee.c")


def calls(gdb, function):
    return gdb.history().count(gdb.value(function))


def buffer_size(gdb):
    return re.search(r"Buffer size: (\w+)", gdb("info record"))[1]


@pytest.mark.parametrize("recorder", ["soft", "step"])
@pytest.mark.parametrize("form", ["", *FORMATS])
def test_history_is_what_single_steps_show_however_it_is_read(program, recorder, form):
    with Gdb(program, stub=["--recorder", recorder]) as gdb:
        gdb("break ready", "continue")
        stepped = []
        for _ in range(150):
            stepped.append(gdb.value("$pc"))
            gdb("stepi")
    with Gdb(program, stub=["--recorder", recorder]) as gdb:
        gdb("break ready", "continue", f"record btrace {form}")
        assert ("Branch Trace Store" in gdb("info record")) == (form == "bts")
        count = 0
        for piece in (1, 0, 2, 47, 0, 100):
            count += piece
            if piece:
                gdb(f"stepi {piece}")
            assert gdb.history() == stepped[:count]
        gdb("maint btrace clear")
        assert gdb.history() == stepped
        gdb("reverse-stepi 30")
        assert gdb.value("$pc") == stepped[-30]


@pytest.mark.parametrize("form", FORMATS)
def test_a_new_thread_has_history_from_its_first_instruction(program, form):
    with Gdb(program, args=["threads", 3]) as gdb:
        gdb("break ready", "continue", f"record btrace {form}", "break done", "continue")
        for thread in (2, 3, 4):
            gdb(f"thread {thread}")
            assert "syscall" in gdb(f"x/i {gdb.history()[0] - 2}")  # the clone
            assert (calls(gdb, "worker"), calls(gdb, "visit")) == (1, 10)


def test_gdbs_default_size_gives_half_a_million_instructions(program):
    with Gdb(program, args=["sum", 100_000]) as gdb:
        gdb("break ready", "continue", "record btrace", "break done", "continue")
        assert int(re.search(r"Recorded (\d+) ", gdb("info record"))[1]) >= 500_000


@pytest.mark.parametrize("form", FORMATS)
def test_sizes_are_honoured_and_reported(program, form):
    with Gdb(program, stub=["--size", "128k"]) as gdb:
        for asked, used in ((None, "128kB"), (1, "4kB"), (5000, "8kB"), (64 << 20, "64MB")):
            if asked:
                gdb(f"set record btrace {form} buffer-size {asked}")
            gdb(f"record btrace {form}")
            assert buffer_size(gdb) == used
            gdb("record stop")


@pytest.mark.parametrize("form", FORMATS)
def test_a_ring_that_wrapped_between_reads_starts_afresh(program, form):
    with Gdb(program, args=["sum", 5000], stub=["--size", "4k"]) as gdb:
        gdb("break ready", "continue", f"record btrace {form}", "stepi 3")
        first = gdb.history()[0]
        gdb("break done", "continue")
        history = gdb.history()
        assert first not in history and 0 < calls(gdb, "visit") < 5000
        assert all(isinstance(item, int) for item in history)


@pytest.mark.parametrize("options, env", [(["--record"], {}), ([], {"TRSTUB_RECORD": "1"})])
def test_record_keeps_what_ran_before_gdb_asked(program, options, env):
    with Gdb(program, stub=options, env=env) as gdb:
        start = gdb.value("$pc")
        gdb("break done", "continue")
        assert "No recording" in gdb("info record")
        gdb("record btrace")
        assert gdb.history()[0] == start and calls(gdb, "visit") == 10
        gdb("record stop", "record btrace")
        assert gdb.history() == []


@pytest.mark.parametrize("form", FORMATS)
def test_history_outlasts_a_disconnect(program, form):
    with listening_stub(program) as stub:
        connect = f"target remote {stub.address}"
        with Gdb(program, target=connect) as gdb:
            gdb("break ready", "continue", f"record btrace {form}", "break done", "continue")
            history = gdb.history()
            gdb("disconnect")
        with Gdb(program, target=connect) as gdb:
            assert history and gdb.history() == history


def test_a_client_that_dies_leaves_no_breakpoints(program):
    with listening_stub(program) as stub:
        connect = f"target remote {stub.address}"
        with Gdb(program, target=connect) as gdb:
            gdb("set breakpoint always-inserted on", "break ready", "break visit", "continue",
                "watch counter")
        with Gdb(program, target=connect) as gdb:
            assert "exited normally" in gdb("continue")


def histories(gdb):
    """The number of visits in each thread's history, by name; None for a thread with none."""
    found = {}
    for number, name in re.findall(r'(\d+) +Thread \S+ "(\S+)"', gdb("info threads")):
        gdb(f"thread {number}")
        found[name] = calls(gdb, "visit") if gdb.history() else None
    return found


@pytest.mark.parametrize("form", FORMATS)
def test_only_threads_that_match_are_recorded(program, form):
    with Gdb(program, args=["threads", 4], stub=["--threads", "odd-*"]) as gdb:
        gdb("break ready", "continue", f"record btrace {form}", "break done", "continue")
        assert histories(gdb) == {"debuggee": None, "even-0": None, "odd-1": 10, "even-2": None,
                                  "odd-3": 10}
        assert gdb("monitor status").count(": recording") == 2


def test_monitor_record_picks_threads(program):
    with Gdb(program, args=["threads", 2]) as gdb:
        gdb("break ready", "continue", "record btrace", "monitor record off all", "break done",
            "continue")
        assert histories(gdb) == {"debuggee": None, "even-0": 10, "odd-1": 10}
        leader, even, _ = re.findall(r"Thread \d+\.(\d+)", gdb("info threads"))
        gdb(f"monitor record off {even}", f"monitor record on {leader}", "thread 1",
            "set scheduler-locking on", "stepi 2")
        assert len(gdb.history()) == 2
        assert histories(gdb) == {"debuggee": 0, "even-0": None, "odd-1": 10}
        assert "No thread has" in gdb.attempt("monitor record on 1")


def test_monitor_help_status_and_stats(program):
    with Gdb(program, stub=["--stats", "stats"], env={"TRSTUB_RECORDER": "step"}) as gdb:
        assert re.search("status.*record on.off", gdb("monitor help"), re.S)
        assert re.search("recorder: step.*not recording", gdb("monitor status"), re.S)
        gdb("break done", "continue", "record btrace")
        assert "not recording" not in gdb("monitor status")
        assert "monitor help" in gdb.attempt("monitor nonsense")
        pid = re.search(r"process (\d+)", gdb("continue"))[1]
    assert Path("stats").read_text() == f"pid={pid} recorder=step blocks=0 unrecorded=0\n"
