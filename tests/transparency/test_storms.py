"""A program survives a storm of signals however slowly trstub handles its stops."""

import os
import re

import pytest

from harness import PROGRAMS, run

SOURCE = "transparent/hard_storms.c"
CASES = re.findall(r"^CASE\((\w+)\)", (PROGRAMS / SOURCE).read_text(), re.M)
# A setting is a recorder, and the microseconds that are added to each of its stops.
SETTINGS = [("soft", 5), ("soft", 40), ("soft", 300), ("step", 0), ("step", 20)]
# Each case runs under one setting, and TRSTUB_ALL_STORMS=1 runs it under all of them.
MATRIX = [(name, *setting) for i, name in enumerate(CASES) for j, setting in enumerate(SETTINGS)
          if os.environ.get("TRSTUB_ALL_STORMS") or j == i % len(SETTINGS)]


def assert_survives(build, program, name, recorder, microseconds):
    slow = {"LD_PRELOAD": str(build("slow_tracer.c", "-O1", "-shared", "-fPIC")),
            "STOP_DELAY": str(microseconds)}
    recorded = run(["trstub", "run", "--recorder", recorder, "--", program, name], env=slow)
    assert (recorded.stdout, recorded.stderr) == (run([program, name]).stdout, "")


@pytest.mark.parametrize("name, recorder, microseconds", MATRIX)
def test_slow_stops(build, name, recorder, microseconds):
    # A static program has no dynamic loader to step through.
    assert_survives(build, build(SOURCE, "-O1", "-static"), name, recorder, microseconds)


@pytest.mark.parametrize("microseconds", [5, 40, 300])
def test_slow_stops_in_a_long_storm(build, microseconds):
    assert_survives(build, build("transparent/storms.c", "-O1", "-lm"), "storm_that_may_nest",
                    "soft", microseconds)
