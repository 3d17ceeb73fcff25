"""What trview says of a core: the call tree, the names in it, and the files that they come from."""

import ctypes.util
import json
import os
import random
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness import BUILD, PROGRAMS, SOURCE, Background, gdb_batch, run
from harness.views import crash, need, trview


def calls(text):
    """The indented names of a history, with their marks and without their lines."""
    lines = [line for line in text.splitlines() if line[:2] in ("> ", "  ")]
    return [re.sub(r" +from \S+:\d+$", "", line) for line in lines]


def own_frames(text, source):
    return re.findall(rf"^#\d+ +(?:0x\w+ in )?([\w:]+).* at \S*{source}:(\d+)", text, re.M)


def assert_stack_is_gdbs(program, core, source):
    ours = trview("history", "--backtrace", core).stdout
    theirs = gdb_batch(program, "set print frame-arguments none", "bt", target=f"core {core}")
    theirs = theirs[theirs.rindex("\n#0 "):]
    assert own_frames(ours, source) == own_frames(theirs, source)
    assert own_frames(ours, source)[-1][0] == "main"


@pytest.mark.parametrize("flags", ["-O0", "-O2 -fno-plt -no-pie", "-O1 -static",
                                   "-O2 -fcf-protection -Wl,-z,ibtplt -gdwarf-4 -gz"])
@pytest.mark.parametrize("how", ["longjmp", "signals", "tail", "callback", "contexts", "inline"])
def test_the_stack_from_the_history_is_the_real_one(build, how, flags):
    program = build("calls/winding.c", *flags.split())
    assert_stack_is_gdbs(program, crash(program, how), "winding.c")


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O0 -static", "-O2 -static"])
def test_an_exception_lands_in_the_right_level_of_a_recursion(build, flags):
    program = build("calls/throwing.cc", *flags.split())
    core = crash(program)
    ours = trview("history", "--backtrace", core).stdout
    assert [name for name, _ in own_frames(ours, "throwing.cc")] == [
        "shop::Basket::operator", *["shop::descend"] * 3, "main"]
    assert "shop::Basket::operator<" in ours
    full = trview("history", "--demangle", "full", core).stdout
    assert "shop::Basket<int>::operator<(std::vector<int, std::allocator<int> > const&)" in full
    assert "_ZN4shop7descendEi" in trview("history", "--demangle", "no", core).stdout


@pytest.mark.parametrize("flags", ["-gdwarf-5", "-gdwarf-5 -gsplit-dwarf"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_inlined_functions_are_marked(compiler, flags):
    need(compiler)
    run([compiler, "-O2", *flags.split(), "-c", PROGRAMS / "calls/winding.c"])
    run([compiler, "-o", "winding", "winding.o"])
    text = trview("history", crash("./winding")).stdout
    assert calls(text)[-4:] == [">     outer_inline [inlined]", "        tick",
                                ">       inner_inline [inlined]", ">         die"]
    assert re.search(r"inner_inline \[inlined\] +from winding.c:\d+", text)


def test_a_wrapped_history_has_its_outer_calls(build):
    core = crash(build("calls/winding.c"), "wrapped", options=["--size", "64k"])
    lines = calls(trview("history", core).stdout)
    assert lines[:3] == ["> main", ">   choose", "      spin_deep [recursion, 4 deep]"]
    assert re.fullmatch(r"        tick x\d{3,}", lines[3])


def test_the_call_in_which_a_history_begins_is_folded_with_its_like(build):
    program = build("long_calls.c", text="""volatile int sum;
        void work(void) { for (int i = 0; i < 9973; i++) sum++; }
        int main(void) { for (int i = 0; i < 500; i++) work(); return *(volatile int *)0; }""")
    lines = calls(trview("history", crash(program, options=["--size", "64k"])).stdout)
    assert re.fullmatch(r"    work x\d+", *[line for line in lines if "work" in line])


def test_handlers_and_jumps_out_of_them(build):
    lines = calls(trview("history", crash(build("calls/winding.c"), "signals")).stdout)
    lines = [line[8:] for line in lines]
    start = lines.index("raise")
    assert lines[start:start + 6] == [
        "raise", "  on_signal [handler of SIGUSR1]", "    tick", "    raise",
        "      on_signal [handler of SIGUSR2]", "        tick"]
    assert "  on_signal [handler of SIGALRM] [unwound]" in lines


def test_tail_calls_in_a_ring_do_not_nest(build):
    core = crash(build("calls/winding.c", "-O2"), "tail")
    rows = json.loads(trview("report", "--json", core).stdout)["rows"]
    counts = {row["name"]: row["calls"] for row in rows}
    assert (counts["is_even"], counts["is_odd"]) == (501, 500)
    assert len(trview("graph", core, "make_tail_calls").stdout.splitlines()) < 20


SMASH = """
#include <stdio.h>
__attribute__((noinline)) void victim(void) { ((long *)__builtin_frame_address(0))[1] = TO; }
__attribute__((noinline)) void caller(void) { victim(); puts("back"); }
int main(void) { caller(); }
"""


@pytest.mark.parametrize("to", ["0", "0x41414141", "0x4141414141414141"])
def test_a_smashed_return_keeps_its_frames(build, to):
    core = crash(build("smash.c", f"-DTO={to}", text=SMASH))
    text = trview("history", "--backtrace", core).stdout
    assert [name for name, _ in own_frames(text, "smash.c")] == ["victim", "caller", "main"]


NOISY = """
volatile int counter, *nowhere;
void culprit(void) { counter++; }
void left(void) { counter++; }
void right(void) { counter++; }
int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
void pong(int n);
void ping(int n) { if (n) pong(n - 1); else *nowhere = 1; }
void pong(int n) { ping(n); }
int main(void) {
    culprit();
    for (unsigned i = 0; i < 500; i++) (i * 2654435761u >> 13 & 1 ? left : right)();
    fib(12);
    ping(2000);
}
"""


def test_loops_and_recursion_do_not_push_earlier_calls_out(build):
    lines = calls(trview("history", crash(build("noisy.c", text=NOISY))).stdout)
    assert len(lines) < 15 and "    culprit" in lines
    assert sum(int(line.split("x")[-1]) for line in lines if re.search("left|right", line)) == 500
    assert "    fib [recursion, 12 deep]" in lines
    folded = [int(found[1]) for line in lines if (found := re.search(r"(\d+) more levels", line))]
    assert sum(folded) + sum(bool(re.fullmatch("> +p[io]ng", line)) for line in lines) == 4001


def test_libraries_since_unloaded_keep_their_own_names(build):
    words = []
    for name in ("alpha", "gamma"):
        words += [build("calls/plugin.c", "-shared", "-fPIC", f"-DENTRY={name}",
                        f"-DINNER={name}_inner", output=f"{name}.so"), name]
    core = crash(build("calls/host.c", "-ldl"), *words)
    lines = [line.strip() for line in calls(trview("history", core).stdout)]
    assert [line for line in lines if re.match("alpha|gamma", line)] == [
        "alpha", "alpha_inner", "gamma", "gamma_inner"]
    assert re.search(r"alpha\.so \(unloaded\)", trview("info", core).stdout)


@pytest.mark.parametrize("backtrace", ["0", "1"])
def test_rust_names_and_the_panic_machinery(build, backtrace):
    program = build("calls/panics.rs", "-C", "panic=abort")
    text = trview("history", crash(program, env={"RUST_BACKTRACE": backtrace})).stdout
    assert re.search(r"^> +panics::ledger::Book::entry +from panics.rs:14", text, re.M)
    assert "=> " in text and "in panics::ledger::Book::entry at panics.rs:7" in text
    assert len(text.splitlines()) < 30


def test_merged_threads_are_in_the_order_that_they_ran(build):
    text = trview("history", "--merge", crash(build("calls/relay.c"))).stdout
    assert re.findall(r"step_(\w+)", text) == ["one", "two", "three", "four", "five"]
    assert "The order is coarse" in text


@pytest.fixture
def own_copy(build):
    """A core of a program that the test may change, and what its history says."""
    os.mkdir("bin")
    shutil.copy(build("calls/winding.c", "-O1", "-Wl,--build-id"), "bin/winding")
    return trview("history", crash("bin/winding")).stdout


def test_a_core_reads_the_same_under_a_sysroot(own_copy):
    root = Path("elsewhere/root")
    shutil.copytree("bin", root / Path("bin").resolve().relative_to("/"))
    shutil.rmtree("bin")
    os.rename("saved.core", "elsewhere/moved")
    result = trview("history", "--sysroot", "root", "moved", cwd="elsewhere")
    assert (result.stdout, result.stderr) == (own_copy, "")
    result = trview("history", "elsewhere/moved")
    assert "bin/winding: No such file" in result.stderr and "--sysroot" in result.stderr
    assert "winding+0x" in result.stdout


def test_a_rebuilt_program_is_a_gap(own_copy, build):
    shutil.copy(build("calls/winding.c", "-O2"), "bin/winding")
    for command in ("history", "insns"):
        result = trview(command, "saved.core")
        assert "bin/winding is not the file that ran" in result.stderr
        assert "[gap: winding differs]" in result.stdout
        assert "choose" not in result.stdout and "winding.c" not in result.stdout


def test_a_module_that_is_a_fifo_does_not_block(own_copy):
    os.remove("bin/winding")
    os.mkfifo("bin/winding")
    assert "not a regular file" in trview("history", "saved.core").stderr


def test_stripped_and_separate_debug_files(own_copy):
    run(["objcopy", "--only-keep-debug", "bin/winding", "winding.debug"])
    run(["strip", "bin/winding"])
    stripped = calls(trview("history", "saved.core").stdout)
    plain = calls(trview("history", "--no-inlines", "saved.core").stdout)
    assert re.fullmatch(r">     winding\+0x\w+", stripped[-1]) and stripped == plain
    run(["objcopy", "--add-gnu-debuglink=winding.debug", "bin/winding"])
    os.rename("winding.debug", "bin/winding.debug")
    assert trview("history", "saved.core").stdout == own_copy

    identity = re.search(r"(\w{40}) \S*bin/winding", trview("info", "saved.core").stdout)[1]
    folder = Path("root/usr/lib/debug/.build-id") / identity[:2]
    folder.mkdir(parents=True)
    os.rename("bin/winding.debug", folder / f"{identity[2:]}.debug")
    assert trview("history", "--sysroot", "root", "saved.core").stdout == own_copy


SERVER = """
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if not self.path.startswith("/buildid/" + sys.argv[1]):
            return self.send_error(404)
        data = open("served", "rb").read()
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print("port", server.server_port, flush=True)
server.serve_forever()
"""


def test_debuginfod_supplies_a_missing_program(own_copy):
    if not ctypes.util.find_library("debuginfod"):
        pytest.skip("libdebuginfod is not installed")
    identity = re.search(r"(\w{40}) \S*bin/winding", trview("info", "saved.core").stdout)[1]
    os.rename("bin/winding", "served")
    with Background([sys.executable, "-c", SERVER, identity]) as server:
        port = server.expect(r"port (\d+)\n")[1]
        env = {"DEBUGINFOD_URLS": f"http://127.0.0.1:{port}", "no_proxy": "127.0.0.1",
               "DEBUGINFOD_CACHE_PATH": os.path.abspath("cache")}
        assert trview("history", "saved.core", env=env).stdout == own_copy


def test_instructions_are_those_that_gdb_shows(build):
    program = build("calls/winding.c", "-O1", "-no-pie")
    core = crash(program, "signals")
    ours = trview("insns", "-n", "300", core).stdout
    theirs = gdb_batch(program, "set record instruction-history-size 300",
                       "record instruction-history", target=f"target remote | trstub --core {core}")
    addresses = re.findall(r"^ *\d+\s+0x0*([0-9a-f]+)", ours, re.M)
    assert len(addresses) == 300
    assert addresses == re.findall(r"^\d+\s+0x0*([0-9a-f]+)", theirs, re.M)
    assert re.search(r"^winding.c:\d+\n(.*\n)? +=>  0x\w+ <die\+\d+>\n\Z", ours, re.M)


def test_packets_end_with_their_count(own_copy):
    *lines, last = trview("packets", "saved.core").stdout.splitlines()
    assert last == f"{len(lines)} packets"
    assert {line.split()[1] for line in lines} >= {"enter", "time"}


def test_a_plain_core(build):
    program = build("calls/winding.c")
    gdb_batch(program, "run", "gcore plain.core", target="")
    info = json.loads(trview("info", "--json", "plain.core").stdout)
    assert info["kind"].startswith("plain core") and "SIGSEGV" in info["threads"][0]["signal"]
    assert str(program) in [module["path"] for module in info["modules"]]
    assert "no history" in trview("history", "plain.core", status=1).stderr


@pytest.mark.parametrize("tool", ["gzip", "zstd"])
def test_a_compressed_core(own_copy, tool):
    need(tool)
    Path("packed").write_bytes(run([tool, "-c", "saved.core"], text=False).stdout)
    assert trview("history", "packed").stdout == own_copy


def test_wrong_files_are_told_apart(build):
    Path("empty").touch()
    Path("text").write_text("words\n")
    for path, words in [("empty", "it is empty"), ("text", "it is text"), (".", "a directory"),
                        (build("calls/winding.c"), "it is a program"), ("gone", "No such file")]:
        assert words in trview("history", path, status=1).stderr


def test_control_characters_never_reach_the_terminal(build):
    name = "./bad\x1b[31m\udcffname"
    shutil.copy(build("calls/winding.c"), name)
    core = crash(name)
    for command in (["info"], ["info", "--json"], ["history"], ["timeline"], ["graph"]):
        text = trview(*command, core, text=False).stdout.decode()
        assert "\x1b" not in text and "x1b[31m" in text


def test_damaged_cores_give_a_message_or_what_is_left(own_copy):
    whole = Path("saved.core").read_bytes()
    start = whole.index(b"\x89TRSTUB\n")
    end = whole.rindex(b"\xc1TRC") + 28
    chance = random.Random(1)
    for round in range(60):
        data = bytearray(whole)
        for _ in range(4):
            data[chance.randrange(*((start, end) if round % 2 else (0, start)))] ^= 0xff
        Path("damaged").write_bytes(data[:chance.randrange(end)] if round % 5 == 0 else data)
        result = trview(chance.choice(["info", "history", "report"]), "damaged", status=None)
        assert result.returncode in (0, 1)
        assert result.returncode == 0 or result.stderr


def test_the_core_of_version_1_still_reads():
    """The fixture never changes: the format is a promise."""
    folder = SOURCE / "tests/fixtures"
    words = ["--sysroot", folder, folder / "version1.core.zst"]
    result = trview("history", "--no-inlines", *words)
    assert result.stderr == "" and "nothing is mapped at 0x10\n" in result.stdout
    assert calls(result.stdout) == ["> begin", "    count x3", "    poke_self",
                                    "      on_signal [handler of SIGUSR1]", ">   fall"]
    assert result.stdout.endswith("in fall at version1.c:45\n")
    info = json.loads(trview("info", "--json", *words).stdout)
    assert (info["format"], info["threads"][0]["instructions"]) == (1, 102)


def test_the_trace_of_version_2_still_reads():
    report = trview("report", "--json", SOURCE / "tests/fixtures/version2.trace.zst")
    assert {row["name"]: row["calls"] for row in json.loads(report.stdout)["rows"]} == {
        "begin": 1, "other": 2000000, "third": 1000000}


EARLY = """
volatile long sink, *nowhere;
void culprit(void) { sink++; }
void work(void) { sink++; }
void inner(void) { for (long i = 0; i < ROUNDS; i++) work(); *nowhere = 1; }
static inline __attribute__((always_inline)) void middle(void) { inner(); }
void outer(void) { middle(); }
int main(void) { culprit(); outer(); }
"""


def test_a_filter_searches_the_whole_history(build):
    core = crash(build("early.c", "-DROUNDS=2500000", text=EARLY), options=["--size", "128M"])
    assert "culprit" not in trview("history", core).stdout
    assert calls(trview("history", "-F", "culprit", core).stdout) == ["  culprit"]
    assert "matches no function" in trview("history", "-F", "absent", core).stderr


def test_the_backtrace_of_a_live_process_has_frames_older_than_the_history(build):
    text = gdb_batch(build("early.c", "-DROUNDS=100000", text=EARLY),
                     f"source {BUILD}/gdb-scripts/trstub_gdb.py", "record btrace", "continue",
                     "echo real\\n", "bt", "echo rebuilt\\n", "trstub backtrace")
    real, rebuilt = text.split("real\n")[1].split("rebuilt\n")
    assert own_frames(rebuilt, "early.c") == own_frames(real, "early.c")
    assert len(own_frames(real, "early.c")) == 4 and "older frames" not in rebuilt


CONTAINERS = {".cc": """
#include <algorithm>
#include <map>
#include <vector>
volatile int *nowhere;
__attribute__((noinline)) void culprit() { nowhere = nullptr; }
int main(int argc, char **) {
    std::vector<int> numbers(argc + 40);
    std::map<int, int> seen{{1, 2}};
    culprit();
#define USE(i) numbers[i] = std::max(numbers.back() + *nowhere_else, seen.begin()->second + i);
    static volatile int zero, *nowhere_else = &zero;
    USE(0) USE(1) USE(2) USE(3) USE(4) USE(5) USE(6) USE(7) USE(8) USE(9) USE(10) USE(11)
    USE(12) USE(13) USE(14) USE(15) USE(16) USE(17) USE(18) USE(19) USE(20) USE(21)
    *nowhere = numbers[argc];
}
""", ".rs": """
use std::hint::black_box;
#[inline(never)] fn culprit() -> *mut u32 { black_box(8 as *mut u32) }
macro_rules! spend { ($v:ident, $($i:expr),*) => { $(
    $v[$i] = black_box($v.iter().take($i).sum::<u32>()).max($v[0]).wrapping_add(1);
)* } }
fn main() {
    let mut numbers = black_box(vec![1u32; 40]);
    let nowhere = culprit();
    spend!(numbers, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21);
    unsafe { nowhere.write_volatile(numbers[3]) }
}
"""}


@pytest.mark.parametrize("suffix, flag", [(".cc", "-O2"), (".rs", "-O")])
def test_the_inlined_standard_library_is_folded(build, suffix, flag):
    core = crash(build(f"containers{suffix}", flag, text=CONTAINERS[suffix]))
    text = trview("history", "-n", "20", core).stdout
    assert "culprit" in text and len(calls(text)) < 20
    assert trview("history", "-n", "500", "--nest-libcall", core).stdout.count("[inlined]") > 20
