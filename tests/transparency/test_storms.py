"""A program survives a storm of signals however slowly trstub handles its stops."""

import re

import pytest

from harness import PROGRAMS, run

SOURCE = "transparent/hard_storms.c"
CASES = re.findall(r"^CASE\((\w+)\)", (PROGRAMS / SOURCE).read_text(), re.M)


def assert_survives(build, program, name, recorder, microseconds):
    slow = {"LD_PRELOAD": str(build("slow_tracer.c", "-O1", "-shared", "-fPIC")),
            "STOP_DELAY": str(microseconds)}
    recorded = run(["trstub", "run", "--recorder", recorder, "--", program, name], env=slow)
    assert (recorded.stdout, recorded.stderr) == (run([program, name]).stdout, "")


@pytest.mark.parametrize("recorder, microseconds",
                         [("soft", 5), ("soft", 40), ("soft", 300), ("step", 0), ("step", 20)])
@pytest.mark.parametrize("name", CASES)
def test_slow_stops(build, name, recorder, microseconds):
    # A static program has no dynamic loader to step through.
    assert_survives(build, build(SOURCE, "-O1", "-static"), name, recorder, microseconds)


@pytest.mark.parametrize("microseconds", [5, 40, 300])
def test_slow_stops_in_a_long_storm(build, microseconds):
    assert_survives(build, build("transparent/storms.c", "-O1", "-lm"), "storm_that_may_nest",
                    "soft", microseconds)
