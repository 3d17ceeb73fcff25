"""The translator as a library: count_calls.c is a client that knows nothing of any recorder."""

import re

from harness import BUILD, run


def test_a_client_counts_every_call_once_wherever_the_thread_stops(build):
    program = build("counts_own_calls.c", "-O1", "-static", "-nostdlib", "-fno-stack-protector")
    printed = run([BUILD / "tests/recorders/count_calls", program]).stdout
    own, counted, taken_back = map(int, re.findall(r"\d+", printed))
    assert counted == own == int(run([program]).stdout) > 1_000_000
    assert taken_back > 0, "no stop fell between a count and its call"
