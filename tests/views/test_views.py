"""trview's views of a whole run, against other tools and against each other."""

import os
import pty
import re
import select
import signal
from pathlib import Path

import pytest

from harness import run
from harness.processes import TIMEOUT, kill, start
from harness.views import need, record, report, trview, trview_json

COUNTS = {"main": 1, "parse": 3, "token": 12, "fib": 177, "nap": 1, "nanosleep": 1, "qsort": 1,
          "printf": 1}


@pytest.fixture
def work(build):
    record(build("calls/work.c"))


def counts(*args):
    return {name: row["calls"] for name, row in report(*args).items()}


def tree(*args):
    return trview("replay", "-f", "none", *args).stdout.splitlines()


@pytest.mark.parametrize("source", ["calls/work.c", "calls/awkward.cc"])
def test_call_counts_are_uftraces(build, source):
    need("uftrace")
    program = build(source, "-pg", "-O0")
    run(["uftrace", "record", "--no-event", "--no-libcall", program])
    text = run(["uftrace", "report", "--no-pager", "--demangle=no", "-f", "call"]).stdout
    theirs = {name: int(calls) for calls, name in re.findall(r"^ +(\d+)  (\S+)$", text, re.M)}
    ours = counts(record(program), "--no-libcall", "--demangle", "no")
    del ours["atexit"]  # which -pg links in, and does not instrument

    def without_aliases(found):
        return {re.sub(r"([CD])2E", r"\g<1>1E", name): calls for name, calls in found.items()}

    assert len(theirs) > 5 and without_aliases(ours) == without_aliases(theirs)


def test_instruction_counts_are_the_step_recorders(build):
    program = build("calls/work.c", "-static", "-DLONG=200")
    rows = [report(record(program, options=["--recorder", name]), "-f", "insns,self-insns,calls",
                   "-F", "parse", "-F", "fib", "-F", "compare")
            for name in ("soft", "step")]
    assert rows[0] == rows[1] and rows[0]["fib"]["calls"] == 177


def test_the_default_is_the_users_program(work):
    found = counts()
    assert found.pop("compare") >= 2 and found == COUNTS
    assert set(counts("--no-libcall")) == {"main", "parse", "token", "fib", "nap", "compare"}
    assert {"_start", "malloc", "exit"} < set(counts("--nest-libcall"))


def test_totals_add_up_and_recursion_counts_once(work):
    rows = report("-f", "all")
    assert rows["fib"]["total"] == pytest.approx(rows["fib"]["self"], abs=2)
    assert rows["fib"]["total"] == rows["fib"]["total-max"]
    assert sum(row["self-insns"] for row in rows.values()) == rows["main"]["insns"]
    assert sum(row["self"] for row in rows.values()) == pytest.approx(rows["main"]["total"], abs=20)
    everything = report("--nest-libcall", "--by", "module", "-f", "self-insns")
    assert (sum(row["self-insns"] for row in everything.values())
            == trview_json("info")["threads"][0]["instructions"])
    assert rows["nap"]["total"] >= 50e6 > rows["nap"]["self"]


def test_without_times_the_numbers_are_instructions(build):
    record(build("calls/work.c"), options=["--no-time"])
    assert "Total insn" in trview("report").stdout
    token = report("-f", "all")["token"]
    assert token["total-min"] < token["total-median"] < 128 < token["total-p99"]
    lengths = sorted(int(line.split()[0]) for line in trview("replay").stdout.splitlines()
                     if line.endswith("token();"))
    assert [token[f"total-{key}"] for key in ("min", "median", "p99", "max", "avg")] == [
        lengths[0], lengths[5], lengths[11], lengths[11], sum(lengths) // 12]
    assert "have no times" in trview("report", "-t", "1ms", status=1).stderr


def test_layouts_are_uftraces(work):
    time = r" *\d+\.\d{3} (us|ms| s)"
    lines = trview("report", "-s", "calls").stdout.splitlines()
    assert lines[0] == "  Total time   Self time       Calls  Function"
    assert re.fullmatch(f"{time}{time} +177  fib", lines[2])
    lines = trview("replay", "-D", "2").stdout.splitlines()
    assert re.fullmatch(r" +\[ *\d+\] \| main\(\) {", lines[1])
    assert re.fullmatch(rf"{time} \[ *\d+\] \|   parse\(\);", lines[2])
    assert re.fullmatch(rf"{time} \[ *\d+\] \| }} /\* main \*/", lines[-1])
    text = trview("graph", "token").stdout
    assert "backtrace #0: hit 12" in text and "[0] main\n   [1] parse\n   [2] token\n" in text
    assert re.search(r" :  \+-\(3\) parse\n.* :  \| \(12\) token\n", trview("graph").stdout)


def flatten(node, found):
    for child in node["children"]:
        found[child["name"]] = found.get(child["name"], 0) + child["calls"]
        flatten(child, found)
    return found


@pytest.mark.parametrize("words, expected", [
    ("-F parse", {"parse": 3, "token": 12}),
    ("-F pars* -F ^na.$", {"parse": 3, "token": 12, "nap": 1, "nanosleep": 1}),
    ("-F main -N parse -N qsort -N fib -H nap", {"main": 1, "nanosleep": 1, "printf": 1}),
    ("-C token", {"main": 1, "parse": 3, "token": 12}),
    ("-D 1", {"main": 1}),
    ("-F parse -D 1", {"parse": 3}),
    ("-t 50000", {"main": 1, "parse": 1, "token": 4}),
    ("-t 45ms -N parse -N qsort -N fib -N printf", {"main": 1, "nap": 1, "nanosleep": 1}),
])
def test_filters_mean_the_same_in_every_view(work, words, expected):
    words = words.split()
    assert counts(*words) == expected
    assert flatten(trview_json("graph", *words)["graph"], {}) == expected
    entered = re.findall(r"^ *(\w+)\(\)", "\n".join(tree(*words)), re.M)
    assert {name: entered.count(name) for name in entered} == expected


def test_a_range_cuts_the_calls_that_span_it(work):
    line = next(line for line in trview("replay", "-f", "elapsed").stdout.splitlines()
                if "nanosleep" in line)
    number, unit = line.split()[:2]
    begin = float(number) * {"us": 1, "ms": 1e3, "s": 1e6}[unit] + 10000
    rows = report("-r", f"{begin:.0f}us~{begin + 20000:.0f}us")
    assert set(rows) == {"main", "nap", "nanosleep"}
    assert rows["main"]["total"] == pytest.approx(20e6, rel=0.001)
    assert report("-r", "1000~3000", "--nest-libcall", "--by", "thread", "-f",
                  "insns").popitem()[1]["insns"] == 2000


def test_the_slowest_call(build):
    record(build("calls/work.c"), options=["--no-time"])
    lines = trview("replay", "--slowest", "parse", "-f", "duration").stdout.splitlines()[1:]
    assert [line.split("| ")[1] for line in lines] == [
        "parse() {", *["  token();"] * 4, "} /* parse */"]
    assert int(lines[-1].split()[0]) == report("-f", "max")["parse"]["total-max"]
    assert "no call of 'absent'" in trview("replay", "--slowest", "absent", status=1).stderr


def test_a_crashed_run_ends_with_its_signal_and_open_calls(build):
    record(build("calls/winding.c"), "callback", status=-signal.SIGSEGV)
    text = trview("replay").stdout
    assert "/* SIGSEGV (Segmentation fault): nothing is mapped at 0x0 */" in text
    assert re.findall(r"\[\d+\] (\w+)$", text.split("still open")[1], re.M) == [
        "die", "compare", "qsort", "call_back", "choose", "main"]
    assert "cut short by SIGSEGV" in trview("info").stdout


def test_a_trace_of_calls_alone(build):
    record(build("calls/work.c"), options=["-F", "parse"])
    assert counts() == {"parse": 3, "token": 12}
    assert trview_json("timeline")["threads"][0]["instructions"] > report(
        "-f", "insns")["parse"]["insns"]
    for words in ("insns", "annotate fib", "report --by line", "export --format lcov"):
        assert "holds no instructions" in trview(*words.split(), status=1).stderr


def test_what_changed(build):
    program = build("calls/work.c")
    record(program, "10", output="old")
    record(program, "11", "more", output="new", options=["--no-time"])
    rows = report("old", "--diff", "new")
    assert (rows["fib"]["calls"], rows["fib"]["before"]["calls"]) == (110, 177)
    assert rows["token"]["total"] == 0 and rows["never_called"]["calls"] == 1
    text = trview("report", "old", "--diff", "new", "--percent", "-s", "calls").stdout
    assert re.search(r"\+62\.15%  fib\n.* new  never_called\n", text)


def line_of(source, words):
    return 1 + [words in line for line in source.read_text().splitlines()].index(True)


def test_instructions_and_lines_have_their_counts(work):
    function, = trview_json("annotate", "fib")["functions"]
    source = Path(function["instructions"][0]["file"])
    branch, = [insn for insn in function["instructions"] if "taken" in insn]
    assert (branch["line"], branch["count"]) == (line_of(source, "n < 2"), 177)
    assert branch["taken"] in (88, 89)
    assert function["count"] == report("-f", "self-insns")["fib"]["self-insns"]
    assert re.search(r"work.c:\d+  if \(n < 2\)\n +177 ", trview("annotate", "fib").stdout)
    never, = trview_json("annotate", "never_called")["functions"]
    assert {insn["count"] for insn in never["instructions"]} == {0}
    lines = report("--by", "line")
    assert lines[f"{source}:{line_of(source, 'counter++')}"]["calls"] == 4 * 20011
    assert next(iter(lines.values()))["function"] == "token"


def test_threads_and_processes(build):
    record(build("calls/crew.c"))
    threads = trview_json("timeline")["threads"]
    assert [thread["names"] for thread in threads] == [
        ["crew"], ["crew", "hand-1"], ["crew", "hand-2"], ["crew", "hand-3"], ["crew", "true"]]
    assert threads[4]["parent"] == threads[0]["pid"] != threads[4]["pid"]
    assert ([thread["instructions"] for thread in threads]
            == [thread["instructions"] for thread in trview_json("info")["threads"]])
    for earlier, later in zip(threads[1:], threads[2:]):
        assert earlier["first_ns"] < earlier["last_ns"] <= later["first_ns"]
    for thread in threads:
        assert sum(thread["chart"]) == pytest.approx(thread["instructions"], rel=0.001)
    rows = trview("timeline", "--axis", "instructions", "-w", "60").stdout.splitlines()[2:5]
    widths = [len(row.split("|")[1].strip()) for row in rows]
    assert widths[0] < widths[1] < widths[2]

    assert counts()["chore"] == 601 and counts("--tid", "hand-[12]")["chore"] == 300
    stamps = [float(line.split()[0]) for line in trview("replay", "-f", "time").stdout.splitlines()
              if " | " in line]
    assert stamps == sorted(stamps)
    child = tree("--tid", str(threads[4]["tid"]))
    assert child[:2] == ["main() {", "  start_child() {"] and "/* exec: true */" in child


def test_a_closed_pipe_is_quiet_and_a_full_disk_is_not(build):
    record(build("calls/work.c"), "20")
    result = run(["bash", "-c", "set -o pipefail; trview replay | head -n 1"])
    assert result.stderr == "" and result.stdout.startswith("# DURATION")
    result = run(["bash", "-c", "trview replay > /dev/full"], status=1)
    assert "No space left" in result.stderr


@pytest.mark.parametrize("words, message", [
    ("report -f nothing", "there is no column 'nothing'"), ("report --by colour", "--by takes"),
    ("replay -r 5ms", "FROM~TO"), ("replay -t soon", "soon"), ("annotate", "name a function"),
    ("export", "--format takes"), ("reprot", "did you mean 'report'"),
])
def test_wrong_usage(work, words, message):
    assert message in trview(*words.split(), status=2).stderr


def test_a_script_for_the_shell(work):
    script = "filter -F parse\nreport --json -D 1\nfilter clear\ngraph 'nap'\nquit\nreport\n"
    text = trview("trstub.trace", input=script).stdout
    assert text.count('"name"') == 1 and "(1) nanosleep" in text and "Self time" not in text
    assert "no command 'bogus'" in trview(input="bogus\n", status=1).stderr


class Terminal:
    """trview on a pseudo-terminal."""

    def __init__(self, *words, pager="cat"):
        self.fd, other = pty.openpty()
        self.process = start(["trview", *words], stdin=other, stdout=other, stderr=other,
                             env={"TERM": "xterm", "HOME": os.getcwd(), "TRVIEW_PAGER": pager,
                                  "NO_COLOR": "", "INPUTRC": "/dev/null"})
        os.close(other)
        self.unread = ""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        kill(self.process)
        os.close(self.fd)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, words):
        while words not in self.unread:
            assert select.select([self.fd], [], [], TIMEOUT)[0], self.unread[-2000:]
            self.unread += os.read(self.fd, 1 << 16).decode(errors="replace")
        before, self.unread = self.unread.split(words, 1)
        return before


def test_the_shell_completes_remembers_and_cancels(build):
    record(build("calls/work.c"), "25")
    with Terminal("trstub.trace") as shell:
        shell.expect("(trview) ")
        shell.type("gra\tpars\t\n")
        shell.expect("(12) token")
        shell.expect("(trview) ")
        shell.type("replay --no-pager\n")
        shell.expect("fib() {")
        shell.process.send_signal(signal.SIGINT)
        assert "/* main */" not in shell.expect("cancelled")
        shell.expect("(trview) ")
        shell.type("\x04")
        assert shell.process.wait(TIMEOUT) == 0
    with Terminal("trstub.trace") as shell:
        shell.expect("(trview) ")
        shell.type("\x10\x10\n")
        shell.expect("(12) token")


def test_a_terminal_has_colour_and_a_pager(work):
    with Terminal("report", pager="sed s/^/paged:/") as terminal:
        assert terminal.expect("Total time").startswith("paged:\x1b[1m")
    assert "\x1b" not in trview("report").stdout
    assert "\x1b" in trview("report", "--color", "always").stdout


SCOPED = """
namespace shop { struct Till { int add(int) { return 1; } int add(double) { return 2; } }; }
int main() { shop::Till till; return till.add(1) + till.add(1) + till.add(1.0) - 4; }
"""


def test_views_and_filters_take_a_name_by_its_last_parts(build):
    program = build("scoped.cc", text=SCOPED)
    trace = record(program)
    for name, calls in {"add": 3, "Till::add": 3, "shop::Till::add": 3, "add(double)": 1,
                        "_ZN4shop4Till3addEi": 2}.items():
        assert counts("-F", name) == {"shop::Till::add": calls}, name
    assert counts("-F", "ill::add") == {} and counts("-N", "add") == {"main": 1}
    assert "(3) shop::Till::add" in trview("graph", trace, "add").stdout
    assert trview("annotate", trace, "add(int)").stdout.count("instructions ran") == 1
    assert "shop::Till::add()" in trview("replay", "--slowest", "add").stdout
    assert counts(record(program, options=["-F", "Till::add"])) == {"shop::Till::add": 3}
