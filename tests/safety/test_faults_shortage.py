"""The disk, the descriptors or the memory run out."""

import os
import random
import resource
import signal
import stat
from pathlib import Path

import pytest
from harness import Background, listening_stub, run, wait_until
from harness.faults import (COMMANDS, Subject, build_subject, command, debugging, our_mappings,
                            status_field)
from harness.views import record, trview

WORK = ["compute", "jit", "forks", "execs", "threads"]


def use_up(pid, what):
    """From now on the process can have no more of it than it has."""
    if what == "descriptors":
        taken = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
        limit = resource.RLIMIT_NOFILE, min(set(range(1000)) - taken)
    else:
        limit = resource.RLIMIT_DATA, 1024 * int(status_field(pid, "VmData"))
    resource.prlimit(pid, limit[0], (limit[1], limit[1]))


def run_until_let_go(subject, pid):
    def is_free():
        subject.send("")
        assert subject.expect(r"(well|ill.*)\n")[1] == "well"
        return status_field(pid, "TracerPid") == "0"
    wait_until(is_free, "the tracer to go")


@pytest.mark.parametrize("what", ["descriptors", "memory"])
@pytest.mark.parametrize("mode", COMMANDS)
def test_an_attached_process_runs_on(build, mode, what):
    with Subject(build, *WORK, "hoard") as subject:
        with Background(command(mode, "-p", subject.pid)) as stub:
            subject.await_recording()
            use_up(stub.pid, what)
            run_until_let_go(subject, subject.pid)
            assert stub.wait() == 1 and f"out of {what}" in stub.output
        subject.assert_untouched()


@pytest.mark.parametrize("what", ["descriptors", "memory"])
@pytest.mark.parametrize("mode", ["run", "record-probes"])
def test_a_launched_program_runs_to_its_end(build, mode, what):
    with Background(command(mode, build_subject(build), *WORK, "hoard")) as stub:
        pid = int(stub.expect(r"subject (\d+)\n")[1])
        use_up(stub.pid, what)
        stub.expect(f"out of {what}; the program runs on unrecorded")
        run_until_let_go(stub, pid)
        assert our_mappings(pid) == []
        stub.process.stdin.close()
        assert stub.wait() == 0
    if mode != "run":
        assert "fib" in trview("report", "out").stdout


def test_a_launched_program_outlives_a_request_that_no_reserve_could_meet(build):
    options = ["--size", "512M", "--snapshot-on-signal", "USR1", "--slower-than", "examine=1000s"]
    with Background(command("run", *options, build_subject(build), "compute", "forks")) as stub:
        pid = int(stub.expect(r"subject (\d+)\n")[1])
        use_up(stub.pid, "memory")
        stub.process.send_signal(signal.SIGUSR1)
        stub.expect("out of memory; the program runs on unrecorded")
        run_until_let_go(stub, pid)
        stub.process.terminate()
        assert stub.wait() == -signal.SIGTERM and not os.path.exists(f"/proc/{pid}")


@pytest.mark.parametrize("round", range(int(os.environ.get("TRSTUB_STARVATIONS", 8))))
def test_a_launched_program_is_unharmed_wherever_memory_runs_out(build, round):
    step = random.randint(20, random.choice([300, 4000]))
    print("at step", step)
    env = {"STARVE_AT": str(step),
           "LD_PRELOAD": str(build("faults/starves_at.c", "-shared", "-fPIC"))}
    program = build("faults/counts_signals.c", "-O1")
    with Background(command(["run", "record"][round % 2], program), env=env) as stub:
        stub.expect("out of memory; the program runs on unrecorded")
        stub.send("")
        assert stub.expect(r"\b(well|ill:.*)\n")[1] == "well"
        stub.process.stdin.close()
        assert stub.wait() == 0


@pytest.mark.parametrize("what", ["descriptors", "memory"])
def test_a_server_lets_go(build, what):
    with Subject(build, "compute", "jit", "hoard") as subject, debugging(subject) as (stub, gdb):
        use_up(stub.pid, what)
        gdb.attempt("monitor core core")
        gdb.send("continue")
        assert stub.wait() == 1 and f"out of {what}" in stub.output
        subject.assert_untouched()


@pytest.mark.parametrize("option, first, step", [("--nofile", 5, 1), ("--data", 2 << 20, 2 << 20),
                                                 ("--data", 10 << 20, 100 << 10)])
def test_with_too_little_from_the_start_it_works_or_says_why(build, option, first, step):
    outcomes = set()
    with Subject(build, *WORK) as subject:
        for limit in range(first, first + 24 * step, step):
            result = run(["prlimit", f"{option}={limit}",
                          *command("run-probes", "-p", subject.pid, "--duration", "20ms")],
                         status=None)
            assert result.returncode in (0, 1) and result.stderr.startswith("trstub: ")
            assert not result.stderr.endswith("out of memory\n") and "libdw" not in result.stderr
            outcomes.add(result.returncode)
            subject.await_release()
            subject.assert_untouched()
    assert 1 in outcomes


@pytest.mark.parametrize("mode", ["run", "record-probes"])
def test_a_full_disk_spares_an_attached_process(build, mode):
    with Subject(build, *WORK) as subject:
        with Background([*command(mode, "-p", subject.pid), "-o", "/dev/full"]) as stub:
            if mode == "run":
                subject.await_recording()
                stub.process.terminate()
            assert stub.wait() == 1 and "No space left" in stub.output
        subject.assert_untouched()


def test_a_core_that_does_not_fit_leaves_nothing_and_the_session_goes_on(build):
    with Subject(build, "ballast") as subject, debugging(subject) as (stub, gdb):
        resource.prlimit(stub.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        assert "File too large" in gdb.attempt("monitor core core")
        assert os.listdir() == [] and "main" in gdb("backtrace")


def test_an_export_that_does_not_fit_leaves_the_earlier_one():
    record("ls")
    Path("out.json").write_text("earlier")
    said = run(["prlimit", "--fsize=100", "trview", "export", "-o", "out.json"], status=1).stderr
    assert "cannot write out.json" in said
    assert sorted(os.listdir()) == ["out.json", "trstub.trace"]
    assert Path("out.json").read_text() == "earlier"


def test_a_stub_that_is_killed_as_it_saves_leaves_no_file(build):
    def is_saving():
        assert stub.process.poll() is None
        try:
            return any(Path.cwd() in link.readlink().parents
                       for link in Path(f"/proc/{stub.pid}/fd").iterdir())
        except FileNotFoundError:
            return False

    with Background(command("run", build_subject(build), *["ballast"] * 8)) as stub:
        stub.expect("subject")
        stub.send("crash")
        while not is_saving():
            pass
        stub.process.kill()
        assert stub.wait() == -signal.SIGKILL
    assert os.listdir() in ([], ["out"])
    assert not os.listdir() or trview("info", "out").stderr == ""


def test_what_is_saved_belongs_to_its_owner_alone(build):
    run(["trstub", "record", "ls"], umask=0)
    run(["trview", "export", "--format", "perf", "-o", "exported"], umask=0)
    run(["trview", "import", "--perf", "exported", "-o", "imported"], umask=0)
    with listening_stub(build_subject(build), options=["--debug-file=log"], comm="unix:socket",
                        umask=0):
        assert {name: stat.S_IMODE(os.stat(name).st_mode) for name in os.listdir()} == \
            dict.fromkeys(["trstub.trace", "exported", "imported", "log", "socket"], 0o600)
