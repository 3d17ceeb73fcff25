"""Programs that we did not write keep their values from start to end, and replay exactly."""

import os
import socket
from pathlib import Path

import pytest
from harness import PROGRAMS, Background, Gdb, run
from harness.debugger import pipe_target
from harness.processes import wait_until
from harness.views import need

RUNTIMES = PROGRAMS / "runtimes"
QUIET = "handle all nostop noprint pass"
slow = pytest.mark.skipif(os.environ.get("TRSTUB_ALL_VALUES") != "1",
                          reason="TRSTUB_ALL_VALUES=1 runs it")


def assert_replays(gdb):
    """A step backwards needs a replay of the whole run, which checks itself at each event."""
    pc = gdb.value("$pc")
    gdb("reverse-stepi")
    assert gdb.value("$pc") != pc, gdb.output[-2000:]
    assert '"past"' in gdb("maintenance packet qtrstub-values")
    assert "not its values" not in gdb.output and "now begins here" not in gdb.output


def command_for(name, build):
    if name == "java":
        need("java", "javac")
        run(["javac", "-d", ".", RUNTIMES / "Workout.java"])
        return ["java", "-Xmx64m", "Workout"]
    if name == "go":
        need("go")
        run(["go", "build", "-o", "workout", RUNTIMES / "workout.go"],
            env={"GOCACHE": str(Path.cwd() / "cache"), "GOTOOLCHAIN": "local"})
        return ["./workout"]
    if name == "rust":
        return [build("runtimes/workout.rs")]
    need(name)
    return {"python3": ["/usr/bin/python3", "-I", RUNTIMES / "workout.py"],
            "node": ["node", RUNTIMES / "workout.js"],
            "bash": ["bash", "-c", "for i in 1 2 3; do echo $RANDOM | cat; done; true"],
            "sqlite3": ["sqlite3", "wal.db", "pragma journal_mode=wal; create table t(n);"
                        + "insert into t select random() from generate_series(1, 500);" * 20
                        + "select count(*) from t"]}[name]


@pytest.mark.parametrize("name", ["bash", "sqlite3", "rust", *(
    pytest.param(name, marks=slow) for name in ("python3", "node", "java", "go"))])
def test_started(build, name):
    program, *args = command_for(name, build)
    with Gdb(None, target=pipe_target(["--values", "-", program, *args])) as gdb:
        gdb(QUIET, "continue")
        assert "about to exit" in gdb.output
        assert_replays(gdb)
        assert "exited normally" in gdb("continue", "continue")


def listens(path):
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(path) == 0


@slow
@pytest.mark.parametrize("attached", [False, True], ids=["started", "attached"])
def test_redis_under_load(attached):
    need("redis-server", "redis-benchmark")
    server = ["redis-server", "--port", 0, "--unixsocket", "socket", "--save", ""]
    with Background(server if attached else ["true"]) as service:
        if attached:
            wait_until(lambda: listens("socket"))
        subject = ["--attach", "-", service.process.pid] if attached else ["-", *server]
        with Gdb(None, target=pipe_target(["--values", *subject])) as gdb:
            gdb.send("continue")
            wait_until(lambda: listens("socket"))
            run(["redis-benchmark", "-q", "-s", "socket", "-n", 3000, "-t", "set,lpush,lrange_100"])
            gdb.interrupt()
            assert_replays(gdb)


@slow
@pytest.mark.parametrize("name", ["python3", "node", "java", "bash", "sqlite3"])
def test_attached_while_it_waits_for_input(name):
    need(name)
    Path("Echo.java").write_text("""class Echo { public static void main(String[] a) throws
        Exception { System.out.println("ready"); System.out.println(System.in.read()); } }""")
    argv = {"python3": ["-c", "print('ready', flush=True); input()"],
            "node": ["-e", "console.log('ready'); process.stdin.on('data', () => process.exit())"],
            "java": ["Echo.java"], "bash": ["-c", "echo ready; read"],
            "sqlite3": ["-cmd", ".shell echo ready"]}[name]
    with Background([name, *argv]) as waiting:
        waiting.expect("ready")
        with Gdb(None, target=pipe_target(["--values", "--attach", "-", waiting.pid])) as gdb:
            waiting.send(".quit")
            gdb(QUIET, "continue")
            assert "about to exit" in gdb.output
            assert_replays(gdb)
