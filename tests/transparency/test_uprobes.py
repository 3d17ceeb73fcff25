"""A program in which the kernel has uprobes lives, its probes fire, and its history is whole."""

import platform
import re
from pathlib import Path

import pytest
from harness import Background, Gdb, run, wait_until
from harness.transparency import SKIPPED, assert_transparent

OUTPUT = "sum 30, hits 5 10 5 5 5 5, handler kept 1\n"
OLD_TRAMPOLINE = [int(part) for part in re.findall(r"\d+", platform.release())[:2]] < [6, 11]


@pytest.fixture
def program(build):
    built = build("uprobed.c", "-O1", "-w")
    if run([built, "entry", "early"], status=None).returncode == SKIPPED:
        pytest.skip("uprobes need root, and a kernel that has them")
    return built


@pytest.fixture(params=["entry", "return"])
def kind(request):
    if request.param == "return" and OLD_TRAMPOLINE:
        pytest.skip("before Linux 6.11, each return probe leaves a gap")
    return request.param


@pytest.mark.parametrize("when", ["early", "late", "blocked"])
def test_probes_fire(program, kind, when):
    assert assert_transparent([program, kind, when]).stdout == OUTPUT


def test_history_has_each_call(program, kind):
    run(["trstub", "record", "--recorder", "soft", "-o", "saved", "--", program, kind, "blocked"])
    assert re.search(r"gaps +0\n", run(["trview", "info", "saved"]).stdout)
    report = run(["trview", "report", "saved"]).stdout
    calls = {name: int(count) for count, name in re.findall(r"(\d+) +(\w+)\n", report)}
    assert [calls[name] for name in ("pushes", "loads", "jumps", "calls", "nop_5", "nop_10")] == [
        5, 10, 5, 5, 5, 5]
    assert "int3" not in run(["trview", "insns", "--no-source", "saved"]).stdout


def test_attaching_to_a_probed_program(program, kind):
    with Background([program, kind, "attach"]) as process:
        process.expect("probed")
        with Background(["trstub", "run", "--recorder", "soft", "-p", process.pid]) as stub:
            status = Path(f"/proc/{process.pid}/status")
            wait_until(lambda: "TracerPid:\t0" not in status.read_text())
            process.send("")
            process.expect(OUTPUT)
            assert stub.wait() == 0


@pytest.mark.parametrize("recorder", ["soft", "step"])
def test_gdb_steps_over_a_probe(program, recorder):
    with Gdb(program, args=["entry", "blocked"], stub=["--recorder", recorder]) as gdb:
        gdb("break call_all", "continue", "record btrace")
        assert "SIGTRAP" not in gdb("stepi 60")
        assert "exited normally" in gdb("record stop", "continue")
