"""A stopped thread is a native thread, at whatever instruction of the cache it is stopped."""

import pytest
from harness import BUILD, run

# Where the program lies decides how its rip-relative operands and return addresses are translated.
# Returns from signal frames are the same in any layout.
LAYOUTS = {"low": ["-static", "-DFRAMES"], "near": ["-pie"], "far": ["-static-pie"]}

# One instruction from each sequence, so that the test fails if it stops reaching any.
SEQUENCES = {"jrcxz", "loop", "push", "pop", "lahf", "sahf", "seto", "rdtsc", "syscall", "bts",
             "cmpxchg", "stosb", "movzx", "xchg"}


@pytest.fixture(autouse=True)
def unregistered(monkeypatch):
    """Each step is a preemption, so a sequence that the kernel knew of would never finish."""
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.pthread.rseq=0")


def stop_everywhere(build, layout, *arguments):
    program = build("every_sequence.S", "-nostdlib", *LAYOUTS[layout])
    output = run([BUILD / "tests/unit/every_stop", program, *arguments]).stdout
    cold, hot = (part.split() for part in output.split("traces:"))
    assert SEQUENCES <= set(cold)
    assert len(cold) > 1000 and len(hot) > 50
    return set(cold)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_native_state_at_every_instruction(build, layout):
    assert ("rorx" if "bmi2" in open("/proc/cpuinfo").read() else "btr") in stop_everywhere(
        build, layout)


def test_on_a_cpu_without_bmi2(build, monkeypatch):
    monkeypatch.setenv("TRSTUB_NO_BMI2", "1")
    seen = stop_everywhere(build, "near")
    assert "btr" in seen and "rorx" not in seen


@pytest.mark.parametrize("quick", ["0", "1"])
def test_with_either_way_of_checking_a_target(build, monkeypatch, quick):
    monkeypatch.setenv("TRSTUB_QUICK_LOOP", quick)
    stop_everywhere(build, "far")


def test_when_the_whole_run_is_kept_with_times(build):
    assert "bswap" in stop_everywhere(build, "far", "whole")


def test_ticks_are_exact_at_every_stop(build):
    stop_everywhere(build, "far", "ticks")


def test_probes_count_each_arrival_once(build):
    program = build("every_sequence.S", "-nostdlib", "-static")
    assert "imul" in run([BUILD / "tests/unit/every_stop", program, "probes"]).stdout.split()
