"""Probes, arguments, leaks and kernel events, against GDB, Valgrind and known counts."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from harness import run

SOURCE = Path(__file__).parents[1] / "programs/probed.c"
PYTHON = "/usr/bin/python3"


def record(*arguments, **options):
    return run(["trstub", "record", *arguments], **options)


def view(*arguments):
    return run(["trview", *arguments]).stdout


def events(*arguments):
    return json.loads(view("events", "--json", *arguments))


def values(place, name):
    return [hit["values"][name] for hit in events("trstub.trace", place)]


def line(mark):
    return "probed.c:%d" % (1 + SOURCE.read_text().split(f"/* {mark} */")[0].count("\n"))


@pytest.fixture
def hard(build):
    return build("probed_hard.c", "-g", "-O2", "-pthread")


PLACES = {
    "parse": "req->port req->host req->path req->method req->limits.low req->limits.high "
             "req->limits.bias req->sizes[1][2] req->next->port tag weight strict requests",
    "many": "a b c d e f g h p.first p.second",
    "clamp": "value most",
    line("COUNTED"): "doubled in_thread scale",
    line("RETURNING"): "doubled requests",
}


def as_ours(printed):
    """GDB shows a string after its address, and a character after its number."""
    text = re.match(r"""(?:0x\w+ |\d+ )?("[^"\\]*|'[a-z]')""", printed)
    if text:
        return text[1].lstrip('"')
    number = printed.split(" '")[0]
    return json.loads(number) if re.fullmatch(r"[-\d.]+|true|false", number) else printed


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_values_are_those_that_gdb_prints(compiler, level):
    run([compiler, "-g", level, SOURCE, "-o", "probed"])
    Path("script").write_text("".join(
        f"break {place}\ncommands\nsilent\n"
        + "".join(f"echo @{place} {name}=\nframe apply 1 -q -c output {name}\necho \\n\n"
                  for name in names.split())
        + "continue\nend\n" for place, names in PLACES.items()) + "run\n")
    printed = run(["gdb", "-batch", "-nx", "-x", "script", "./probed"]).stdout
    expected = [(place, name, as_ours(value))
                for place, name, value in re.findall(r"^@(\S+) (\S+?)=(.*)", printed, re.M)]
    assert len(expected) > 85
    record(*(f"--probe={place} {names}" for place, names in PLACES.items()), "./probed")
    ours = [(hit["place"], *value) for hit in events() for value in hit["values"].items()]
    # With gcc -O2, GDB has no values in the last copy of clamp. These are the source's.
    lost = {("clamp", name, "<optimized out>"): ("clamp", name, value)
            for name, value in (("value", 77), ("most", 50))}
    # GDB 16 cannot read clang 19's description of one float.
    unread = "Value cannot be represented as integer of 8 bytes."
    lost["parse", "weight", unread] = None
    assert len(ours) == len(expected)
    assert ours == [lost.get(each, each) or our for each, our in zip(expected, ours)]


def test_inline_code_and_breakpoints_agree(build):
    program = build("probed.c", "-g", "-O1", "-static")
    sums = "n*7-3 n/2 -n%3 n<<61 n>>1 ~n^5 n/(n-1) n<<(n*20) n>2||n==0 n&&n-1 n|8 n<=3"
    options = ["-A", "fib@arg1/i32", "-R", "fib", "-R", "forward", "--probe", "fib " + sums,
               "--probe", "look req->port req->host", "--probe", "drain *left",
               "--probe", 'parse req->path if req->host ~ "*.ex[a-c]m?le" && weight >= 0.5',
               "--probe", "half%return x retval"]
    seen = {}
    for recorder in "soft", "step":
        record("--recorder", recorder, *options, program)
        seen[recorder] = [(hit["place"], hit["values"]) for hit in events()]
    assert seen["soft"] == seen["step"]
    assert values("look", "req->port") == ["<fault>"] * 3 + [1]
    assert values("drain", "*left") == [5]
    assert values("parse", "req->path") == ["/index"]
    assert ("half%return", {"x": 5, "retval": 2}) in seen["soft"]
    assert values("forward", "retval") == [5]


def test_arguments_in_replay_and_chrome(build):
    program = build("probed.c", "-g", "-O0")
    record("-a", program)
    replay = view("replay")
    for text in "fib(5) {", "} = 5;", "half(5) = 2;", 'strlen("beta.test") = 9;', 'printf("%d %g':
        assert text in replay
    assert '"retval"' in view("export", "--format", "chrome")


def test_raw_fetches_in_stripped_code(build):
    program = build("probed.c", "-O1")
    address = re.search(r"(\w+) T parse", run(["nm", program]).stdout)[1]
    run(["strip", program, "-o", "bare"])
    record("--probe", f"bare+0x{address} port=+0(%rdi):s32 host=+0(+8(%di)):string if port > 8081",
           "./bare")
    assert [hit["values"] for hit in events()] == [{"port": 8082, "host": "gamma.example"}]


@pytest.mark.parametrize("option, advice", [
    ("--probe=prase", "did you mean parse"), ("--probe=parse req->prot", "did you mean port"),
    ("--probe=parse rqe", "did you mean req"), ("--probe=parse if (tag", "expected )"),
    ("--probe=parse do snapshto", "did you mean snapshot"), ("-Afib@arg1/z", "no format"),
    ("--probe=prbed.c:50", "did you mean probed.c"), ("-Eschde", "did you mean sched")])
def test_mistakes_are_refused_before_the_start(build, option, advice):
    result = record(option, build("probed.c", "-g", "-O0"), status=None)
    assert (result.returncode, result.stdout) == (2, "")
    assert advice in result.stderr and "^" in result.stderr
    assert not Path("trstub.trace").exists()


def test_listing(build, hard):
    listing = run(["trstub", "probes", build("probed.c", "-g", "-O0"), "parse"]).stdout
    assert "req: struct request *" in listing and "doubled: int" in listing
    assert "usdt:shop:sale" in run(["trstub", "probes", hard]).stdout


def test_signals_neither_lose_nor_double_a_hit(hard):
    output = record("--events-only", "--probe", "tick *p if n >= 0 do count",
                    "--probe", "tick%return if n < 0 do count", hard, "storm")
    assert re.findall(r"(\d+) hits", output.stderr) == output.stdout.split()


def test_bad_pointers_leave_a_blocked_signal_alone(hard):
    assert record("--probe", "tick *p", hard, "blocked").stdout == "1 1\n"
    assert values("tick", "*p") == [7, 7, "<fault>", "<fault>"] * 2


def test_threads_children_and_histograms(hard):
    record("--probe", "tick n", hard, "family")
    rows = events("--hist", "thread")
    assert [(row["count"], row["sums"]["n"]) for row in rows] == [(20000, 19999 * 10000)] * 4
    assert re.search(r"8192\.\.16383 +32768 .*#", view("events", "--hist", "n.log2"))
    assert [row["count"] for row in events("--hist", "stack")] == [60000, 20000]


def test_a_call_left_by_longjmp_has_no_return(hard):
    record("--probe", "risky%return retval", hard, "jump")
    assert values("risky%return", "retval") == [0, 2, 4]


def test_a_library_loaded_later(build, hard):
    library = build("later.c", "-g", "-shared", "-fPIC", text="int loaded_later(int n){return n;}")
    result = record("--probe", "loaded_later n", "--probe", "nowhere_at_all", hard, "plugin",
                    library)
    assert values("loaded_later", "n") == [1, 2]
    assert "nowhere_at_all never matched" in result.stderr


def test_static_probes(hard):
    record("--probe", "usdt:shop:sale arg1 arg2:string arg3", hard, "marker")
    assert events()[0]["values"] == {"arg1": -2, "arg2": "marker", "arg3": 7}


def test_a_marker_of_python_with_its_semaphore():
    if "function__return" not in run(["readelf", "-n", PYTHON]).stdout:
        pytest.skip("this Python has no markers")
    record("--events-only", "--probe", "usdt:python:import__find__load__start name=arg1:string "
           'if name ~ "color*"', PYTHON, "-S", "-c", "import colorsys")
    assert values("*", "name") == ["colorsys"]


@pytest.mark.parametrize("command", ["run", "record"])
def test_one_hit_in_a_million_saves_one_snapshot(hard, command):
    run(["trstub", command, "--probe", "tick n if n == 777777 do snapshot", hard, "1000000"])
    core, = Path().glob("*.core")
    assert re.search(r"=> +0x\w+ <tick\+0>", view("insns", "-n", "1", core))
    assert [hit["values"] for hit in events(core)] == [{"n": 777777}]
    assert "n=777777" in run(["gdb", "-batch", "-nx", "-ex", "bt", hard, core]).stdout


def test_actions_and_their_limits(build):
    record("--probe", "many do traceon:1", "--probe", "drain do traceoff",
           "--probe", "parse tag do stacktrace:1, history 2", build("probed.c", "-g", "-O0"))
    first, second = events("trstub.trace", "parse")
    assert (first["values"]["tag"], "stack" in second) == (201, False)
    assert [frame.split()[0] for frame in first["stack"]] == ["parse", "main"]
    assert [call.split(",")[0] for call in second["history"]] == ["use", "parse"]
    assert "fib" not in view("replay") and "parse" in view("replay")


def test_following_a_running_program(hard):
    with subprocess.Popen(["trstub", "record", "--events-only", "--probe", "write arg3", "cat"],
                          stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as cat, \
         subprocess.Popen(["timeout", "100", "trview", "events", "--follow"], text=True,
                          stdout=subprocess.PIPE) as follower:
        cat.stdin.write(b"abc")
        cat.stdin.flush()
        lines = follower.stdout.readline() + follower.stdout.readline()
        cat.stdin.close()
        assert "write arg3=3" in lines and follower.wait() == 0


@pytest.fixture
def leaky():
    run(["g++", "-g", "-std=c++17", SOURCE.with_name("leaky.cc"), "-o", "leaky"])
    return "./leaky"


def test_leaks_equal_valgrinds(leaky):
    judged = run(["valgrind", "--run-libc-freeres=no", "--run-cxx-freeres=no", leaky]).stderr
    record("--leaks", "malloc:free", "--probe", "usdt:libstdcxx:throw", leaky)
    report = json.loads(view("leaks", "--json"))
    assert f"in use at exit: {report['bytes']:,} bytes in {report['blocks']} blocks" in judged
    assert not report["unmatched"]
    group, = (group for group in report["leaks"] if group["count"] == 3)
    assert (group["bytes"], [frame.split()[0] for frame in group["stack"]]) == (
        300, ["lose", "main"])
    assert len(events("trstub.trace", "usdt:*")) == 1


def test_leaks_of_another_pair(leaky):
    record("--leaks", "pool_get:pool_put", leaky)
    report = json.loads(view("leaks", "--json"))
    assert (report["bytes"], report["blocks"], len(report["unmatched"])) == (48, 1, 1)


def test_a_double_free_names_its_past(leaky):
    report = run(["trstub", "run", "--leaks", "malloc:free", leaky, "twice"], status=None).stderr
    assert "allocated by malloc in lose (leaky.cc:24)" in report
    assert "first released by free in main (leaky.cc:31)" in report


def record_kernel(*arguments):
    result = record(*arguments, status=None)
    if result.returncode == 1 and re.search("root|no tracepoints", result.stderr):
        pytest.skip(result.stderr)
    assert result.returncode == 0, result.stderr


def test_a_sleeper_is_off_its_cpu_where_it_slept(hard):
    record_kernel("-E", "sched", "-E", "faults", hard, "nap")
    assert re.search(r"usleep\(\) \{\n(.*pre-empted.*\n)*.*/\* linux:schedule \*/", view("replay"))
    assert "linux:schedule" in view("report")
    assert values("linux:page-fault", "address")


def test_system_calls():
    record("-E", "syscalls", "sh", "-c", "echo hi; cd /nowhere; exit 0")
    listed = view("events")
    for text in r'write(1, "hi\n", 3) = 3', 'chdir("/nowhere") = -ENOENT', "exit_group(0) = ?":
        assert text in listed


def test_a_tracepoint():
    record_kernel("-E", "syscalls:sys_enter_write if count > 2 do stacktrace", "sh", "-c",
                  "echo a; echo long")
    hit, = events()
    assert hit["values"]["count"] == 5 and hit["stack"]
    assert "next_pid" in run(["trstub", "probes", "--kernel", "sched_switch"]).stdout


BLOCKED_FAULT = """
__attribute__((noipa)) int f(int *p) { return *p; }
void _start(void)
{
    static long mask = 1 << 10;
    long result = 14; /* rt_sigprocmask, to block SIGSEGV */
    register long size asm("r10") = 8;
    asm volatile("syscall" : "+a"(result) : "D"(0), "S"(&mask), "d"(0), "r"(size) : "rcx", "r11");
    f(0);
}
"""

SHRINKING_HEAP = """
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>
static void handler(int number) {}
__attribute__((noipa)) int f(int *p) { return p != 0; }
int main(void)
{
    int status;
    if (fork())
        return wait(&status) < 0 || status;
    signal(SIGSEGV, handler);
    sigblock(1 << (SIGSEGV - 1));
    int *p = sbrk(1 << 20) + (1 << 19);
    for (int i = 0; i < 4; i++)
        f(p);
    sbrk(-(1 << 20));
    f(p);
    return signal(SIGSEGV, handler) != handler;
}
"""


@pytest.mark.parametrize("recorder", ["soft", "step"])
def test_a_probed_instruction_that_faults_with_the_signal_blocked(build, recorder):
    program = build("blocked.c", "-O2", "-static", "-nostdlib", text=BLOCKED_FAULT)
    record("--recorder", recorder, "--probe", "f do count", "--", program, status=-11)


def test_a_child_keeps_its_handler_when_a_probe_reads_a_heap_that_shrank(build):
    record("--probe", "f *p", "--", build("shrinks.c", "-O2", "-w", text=SHRINKING_HEAP))
    assert view("events").count("<fault>") == 1
