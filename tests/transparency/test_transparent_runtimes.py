"""Real runtimes are recorded from start to end, and give the results that they give alone."""

from pathlib import Path

import pytest

from harness import PROGRAMS, run
from harness.transparency import RECORD, assert_all_recorded, assert_transparent
from harness.views import need

RUNTIMES = PROGRAMS / "runtimes"
NO_LEAK_CHECK = {"ASAN_OPTIONS": "detect_leaks=0"}


def test_cpython():
    assert_transparent(["/usr/bin/python3", "-I", RUNTIMES / "workout.py"], processes=3)


def test_node():
    need("node")
    assert "out of bounds" in assert_transparent(["node", RUNTIMES / "workout.js"],
                                                 processes=2).stdout


def test_jvm():
    need("java", "javac")
    run(["javac", "-d", ".", RUNTIMES / "Workout.java"])
    assert_transparent(["java", "-Xmx64m", "Workout"])


def test_go():
    need("go")
    run(["go", "build", "-o", "workout", RUNTIMES / "workout.go"],
        env={"GOCACHE": str(Path.cwd() / "cache"), "GOTOOLCHAIN": "local"})
    assert_transparent(["./workout"], processes=2)


def test_rust(build):
    program = build("runtimes/workout.rs")
    assert_transparent([program], processes=2)
    assert "has overflowed its stack" in run([*RECORD, program, "overflow"], status=-6).stderr


def test_bash_pipelines():
    assert_transparent(["bash", "-c", """
        trap 'echo trapped' USR1; kill -USR1 $$
        seq 20000 | sort -r | awk '{ n += $1 } END { print n }'
        yes | head -n 2; echo "${PIPESTATUS[@]}"
        diff <(echo a) <(echo b); echo "$(echo nested $(echo twice))"
        sleep 100 & kill -KILL $!; wait $! 2>/dev/null; exit $?
    """], status=137, processes=10)


def test_parallel_make():
    need("make", "gcc")
    for i in range(3):
        Path(f"part{i}.c").write_text(f"int part{i}(void) {{ return {i}; }}\n")
    Path("main.c").write_text("int part2(void); int main(void) { return part2() - 2; }\n")
    Path("Makefile").write_text("main: main.o part0.o part1.o part2.o\n")
    assert_transparent(["sh", "-c", "make -s -B -j4 && ./main && cksum main"], processes=12,
                       env={"MAKEFLAGS": ""})


def sanitized(build, sanitizer):
    program = build("runtimes/sanitized.c", f"-fsanitize={sanitizer}", "-fno-sanitize-recover")
    # These sanitizers cannot start when the kernel spreads mappings too widely.
    if run([program], status=None, env=NO_LEAK_CHECK).returncode:
        pytest.skip(f"the {sanitizer} sanitizer does not work on this machine")
    return program


@pytest.mark.parametrize("sanitizer, bug, finding", [
    ("address", "heap", "heap-buffer-overflow"),
    ("thread", "race", "data race"),
    ("undefined", "integer", "signed integer overflow"),
])
def test_sanitizer(build, sanitizer, bug, finding):
    program = sanitized(build, sanitizer)
    assert_transparent([program], processes=2, env=NO_LEAK_CHECK)
    alone = run([program, bug], status=None, env=NO_LEAK_CHECK)
    recorded = run([*RECORD, program, bug], status=alone.returncode, env=NO_LEAK_CHECK)
    assert finding in alone.stderr and finding in recorded.stderr
    assert_all_recorded()
