"""Each case in programs/transparent behaves under the soft recorder as it does alone."""

import re
import signal

import pytest

from harness import PROGRAMS
from harness.transparency import assert_transparent

CASE = re.compile(r"^CASE(_DIES|_NOTICED)?\((\w+)(?:, (\w+))?\)", re.M)
CASES = [pytest.param(source.name, *found, id=f"{source.stem}-{found[1]}")
         for source in sorted((PROGRAMS / "transparent").glob("*.c"))
         for found in CASE.findall(source.read_text())]


def compile_cases(build, source, *flags):
    return build(f"transparent/{source}", "-O1", "-lm", *flags)


@pytest.fixture(scope="session")
def libraries(build):
    return {f"{name}_LIBRARY": str(build("answer.c", "-shared", "-fPIC",
                                         text=f"int answer(void) {{ return {answer}; }}"))
            for name, answer in (("FIRST", 1), ("SECOND", 2))}


@pytest.mark.parametrize("source, kind, name, fatal", CASES)
def test_case(build, libraries, source, kind, name, fatal):
    assert_transparent([compile_cases(build, source), name], env=libraries,
                       status=-getattr(signal, fatal) if fatal else 0, noticed=kind == "_NOTICED")


@pytest.mark.parametrize("linking", ["-static", "-static-pie", "-no-pie"])
@pytest.mark.parametrize("name", ["thread_churn", "posix_spawn_and_system"])
def test_other_ways_of_linking(build, linking, name):
    assert_transparent([compile_cases(build, "process.c", linking), name])


@pytest.mark.parametrize("source, name", [("storms.c", "storm_every_100_microseconds"),
                                          ("faults.c", "faults_show_the_programs_own_state")])
def test_code_for_older_processors(build, source, name):
    assert_transparent([compile_cases(build, source), name], env={"TRSTUB_NO_BMI2": "1"})


@pytest.mark.parametrize("limit", ["-v 200000", "-f 1", "-n 32", "-s unlimited"])
def test_limit_on_trstub_too(build, limit):
    assert_transparent([compile_cases(build, "process.c"), "posix_spawn_and_system"], processes=3,
                       wrapper=["sh", "-c", f'ulimit {limit} || exit 77; exec "$@"', "sh"])


def test_one_processor(build):
    assert_transparent([compile_cases(build, "process.c"), "thread_churn"],
                       wrapper=["sh", "-c", 'taskset -c 0 true || exit 77; exec taskset -c 0 "$@"',
                                "sh"])
