"""The Python module, in plain Python and under GDB's `trstub` commands."""

import json
import sys

import pytest

from harness import BUILD, SOURCE, gdb_batch, run
from harness.views import crash

SCRIPTS = BUILD / "gdb-scripts"
LOAD = f"source {SCRIPTS}/trstub_gdb.py"


@pytest.fixture
def trstub(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return __import__("trstub")


def test_the_module_gives_what_trview_does(trstub, build, tmp_path):
    core = crash(build("calls/winding.c"), "longjmp")
    trace = trstub.Trace(tmp_path / core)
    assert trace.history() == run(["trview", "history", core]).stdout
    assert [(thread.name, thread.signal) for thread in trace.threads] == [("winding", 11)]
    assert trace.complete and not trace.timed

    counted = {}
    for call in trace.calls():
        calls, own = counted.get(call.name, (0, 0))
        counted[call.name] = (calls + 1, own + call.self_instructions)
    rows = json.loads(run(["trview", "report", "--json", core]).stdout)["rows"]
    assert counted == {row["name"]: (row["calls"], row["self"]) for row in rows}

    chosen = list(trace.calls(only="dive", hide=["*jmp"]))
    assert [(call.name, call.depth) for call in chosen] == [("dive", n) for n in (3, 2, 1, 0)]
    last = list(trace.calls(trace.threads[0].tid, depth=1))[-1]
    assert (last.name, last.module, last.finished, last.total_ns) == (
        "main", "winding", False, None)


def test_an_iterator_keeps_its_trace_alive(trstub, build, tmp_path):
    data = (tmp_path / crash(build("calls/winding.c"))).read_bytes()
    calls = trstub.Trace(bytes(bytearray(data))).calls()
    assert "die" in [call.name for call in calls]
    assert list(calls) == []


def test_errors_are_exceptions(trstub, build):
    with pytest.raises(trstub.Error, match="cannot open nowhere"):
        trstub.Trace("nowhere")
    with pytest.raises(trstub.Error, match="it is text"):
        trstub.Trace(b"not a trace")
    trace = trstub.Trace(crash(build("calls/winding.c")))
    with pytest.raises(trstub.Error, match="no thread 1$"):
        trace.history(1)
    with pytest.raises(trstub.Error, match="regular expression"):
        trace.calls(only="^(")
    with pytest.raises(TypeError):
        trace.calls(never=[3])


def test_the_type_stub_names_all_that_there_is(trstub):
    stub = {}
    exec((SOURCE / "gdb-scripts/trstub.pyi").read_text(), stub)

    def public(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    assert public(trstub) == {"Call", "Error", "Thread", "Trace"}
    assert public(trstub.Trace) == public(stub["Trace"])
    if sys.version_info >= (3, 10):
        assert trstub.Call.__match_args__ == stub["Call"]._fields
        assert trstub.Thread.__match_args__ == stub["Thread"]._fields


@pytest.mark.parametrize("where", ["plain gdb", "served core", "live stub"])
def test_a_smashed_stack_is_rebuilt(build, where):
    program = build("crashes.c")
    commands = [LOAD, "echo real\\n", "bt", "echo rebuilt\\n", "trstub backtrace",
                "echo last\\n", "trstub history 5"]
    if where == "live stub":
        text = gdb_batch(program, "record btrace", "continue", *commands, args=["return"])
    else:
        core = crash(program, "return")
        target = f"core {core}" if where == "plain gdb" else f"target remote | trstub --core {core}"
        text = gdb_batch(program, *commands, target=target)
    real, rest = text.split("real\n")[1].split("rebuilt\n")
    rebuilt, last = rest.split("last\n")
    assert " main " not in real
    assert [line.split()[1] for line in rebuilt.splitlines()[:2]] == ["damage_return", "main"]
    assert "harmless x100" in last and ">   damage_return" in last


def test_threads_say_what_they_wait_in(build):
    program = build("crashes.c")
    text = gdb_batch(program, LOAD, "trstub threads", target=f"core {crash(program, 'thread')}")
    lines = text.splitlines()[-4:]
    assert lines[0].startswith("* 1") and '"culprit" is in damage_memory at crashes.c' in lines[0]
    assert sum("in wait_for_ever at" in line and "inside read" in line for line in lines) == 2
    assert sum("inside pause" in line for line in lines) == 1


def test_the_commands_say_what_they_need(build):
    program = build("calls/winding.c")
    text = gdb_batch(program, LOAD, "trstub history", "run", "trstub history", "gcore plain.core",
                     "kill", "core plain.core", "trstub backtrace", target="", status=1)
    assert "There is no process and no core." in text
    assert "does not run under trstub" in text
    assert "is a plain core, with no history" in text
    assert "Traceback" not in text and "Python Exception" not in text
