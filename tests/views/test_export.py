"""Each export, given to the tool that really reads it."""

import collections
import json
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import PROGRAMS, run
from harness.views import crash, need, record, report, trview, trview_json

MARKUP = '</script>"a\\" & \'b\' <script>alert(1)]]>'
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def work(build):
    record(build("calls/work.c"))


@pytest.fixture
def awkward(build):
    """The full names in a run whose names are hard to quote."""
    run(["objcopy", "--redefine-sym", f"markup={MARKUP}", build("calls/awkward.cc"), "awkward"])
    names = set(report(record("./awkward", options=["--no-time"]), "--demangle", "full"))
    assert {MARKUP, 'operator"" _units(unsigned long long)'} < names
    return names


def export(format, *words):
    return trview("export", "--format", format, *words).stdout


def test_chrome(build):
    record(build("calls/crew.c"))
    events = json.loads(export("chrome"))["traceEvents"]
    names = [(event["name"], event["args"]["name"]) for event in events if event["ph"] == "M"]
    assert {("process_name", "crew"), ("process_name", "true"),
            ("thread_name", "hand-2")} < set(names)
    stacks, calls = collections.defaultdict(list), collections.Counter()
    for event in events:
        if event["ph"] == "B":
            stacks[event["tid"]].append(event)
        elif event["ph"] == "E":
            begin = stacks[event["tid"]].pop()
            assert begin["name"] == event["name"] and begin["ts"] <= event["ts"]
            if not event["name"].endswith(" (continued)"):
                calls[event["name"]] += 1
    assert not any(stacks.values())
    assert calls == {name: row["calls"] for name, row in report().items()}


def test_folded_stacks_sum_to_the_self_costs(build):
    record(build("calls/work.c"), options=["--no-time"])
    sums = collections.Counter()
    for line in export("folded").splitlines():
        stack, cost = line.rsplit(" ", 1)
        assert stack.split(";")[0] == "main"
        sums[stack.split(";")[-1]] += int(cost)
    assert sums == {name: row["self"] for name, row in report().items()}


def test_dot(work):
    need("dot")
    graph = json.loads(run(["dot", "-Tjson0"], input=export("dot")).stdout)
    names = [node["name"] for node in graph["objects"]]
    edges = {(names[edge["tail"]], names[edge["head"]]): edge["label"] for edge in graph["edges"]}
    assert (edges["main", "parse"], edges["parse", "token"], edges["fib", "fib"]) == (
        "3", "12", "176")


def test_names_stay_text(awkward):
    full = ["--demangle", "full"]
    events = json.loads(export("chrome", *full))["traceEvents"]
    assert {event["name"] for event in events if event["ph"] == "B"} == awkward
    stacks = [line.rsplit(" ", 1)[0] for line in export("folded", *full).splitlines()]
    assert {name for stack in stacks for name in stack.split(";")} == awkward
    picture = ElementTree.fromstring(export("flamegraph", *full))
    frames = {frame.get("data-name") for frame in picture.iter(f"{SVG}g")}
    assert MARKUP in frames and frames <= awkward | {"all"}
    assert len(list(picture.iter(f"{SVG}script"))) == 1
    need("dot", "callgrind_annotate")
    picture = ElementTree.fromstring(run(["dot", "-Tsvg"], input=export("dot", *full)).stdout)
    assert awkward < {text.text for text in picture.iter(f"{SVG}text")}
    trview("export", "--format", "callgrind", "-o", "profile", *full)
    text = run(["callgrind_annotate", "--threshold=100", "--auto=no", "profile"]).stdout
    assert [name for name in awkward if f":{name} [" not in text] == []


def test_the_flame_graph_zooms_and_searches_in_a_browser(build):
    need("chromium")
    record(build("calls/work.c", "-DLONG=100"), options=["--no-time"])
    actions = """<script>
      const parse = frames.find(frame => frame.name == 'parse');
      search('^token$');
      parse.g.dispatchEvent(new Event('click'));
    </script></svg>"""
    Path("acted.svg").write_text(export("flamegraph").replace("</svg>", actions))
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # it does not start otherwise
    page = run(["chromium", "--headless", *as_root, "--disable-gpu", "--dump-dom", "--no-first-run",
                "--disable-background-networking", "--disable-component-update", "--disable-sync",
                "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={os.getcwd()}/browser",
                Path("acted.svg").resolve().as_uri()]).stdout
    picture = ElementTree.fromstring(page)
    frames = {frame.get("data-name"): frame for frame in picture.iter(f"{SVG}g")}
    assert float(frames["parse"][1].get("width")) == pytest.approx(1180)
    assert "none" in frames["fib"].get("style") and "found" in frames["token"].get("class")
    rows = report()
    share = 100 * rows["token"]["total"] / rows["main"]["total"]
    assert picture.find(f"{SVG}text[@id='matched']").text == f"matched {share:.1f}%"


def test_callgrind(work):
    need("callgrind_annotate")
    trview("export", "--format", "callgrind", "-o", "profile")
    rows = report("-f", "insns,self-insns")

    def annotate(*words):
        result = run(["callgrind_annotate", "--threshold=100", *words, "profile"])
        assert result.stderr == ""
        row = r"^ *([\d,]+) \(.*?\) +(?:\S+:)?(\w+)(?: \[| TOTALS)"
        found = re.findall(row, result.stdout, re.M)
        return {name: int(cost.replace(",", "")) for cost, name in found}, result.stdout

    own, text = annotate()
    assert own.pop("PROGRAM") == trview_json("info")["threads"][0]["instructions"]
    assert own == {name: row["self-insns"] for name, row in rows.items()}
    assert re.search(r"=> \S*work.c:token \(12x\)", text)
    assert annotate("--inclusive=yes")[0]["parse"] == rows["parse"]["insns"]


def test_the_lines_that_ran_are_gcovs(work):
    need("gcov")
    shutil.copy(PROGRAMS / "calls/work.c", ".")
    run(["gcc", "--coverage", "-o", "counted", "work.c"])
    run(["./counted"])
    theirs, = json.loads(run(["gcov", "--json-format", "--stdout",
                              *Path().glob("*.gcda")]).stdout)["files"]
    text = export("lcov")
    ours = {int(line): int(count) for line, count in re.findall(r"^DA:(\d+),(\d+)", text, re.M)}
    source = Path("work.c").read_text().splitlines()
    # gcov puts a function's entry on the line of its name, and we on that of its brace.
    starts = {function["start_line"] for function in theirs["functions"]}
    assert ({line: count for line, count in ours.items() if source[line - 1] not in ("{", "}")}
            == {line["line_number"]: line["count"] for line in theirs["lines"]
                if line["line_number"] not in starts and source[line["line_number"] - 1] != "}"})
    assert ({name: int(count) for count, name in re.findall(r"^FNDA:(\d+),(.*)", text, re.M)}
            == {function["name"]: function["execution_count"] for function in theirs["functions"]})


def test_genhtml_reads_the_coverage(work):
    need("genhtml")
    trview("export", "-o", "run.info")
    result = run(["genhtml", "--branch-coverage", "-o", "html", "run.info"])
    assert "(6 of 7 functions)" in result.stdout and "(8 of 10 branches)" in result.stdout
    assert result.stderr == ""


@pytest.mark.parametrize("saved", ["trace", "core"])
def test_perf_reads_the_same_instructions(build, saved):
    need("perf")
    path = (record(build("calls/work.c", "-DLONG=20")) if saved == "trace"
            else crash(build("calls/relay.c")))
    trview("export", path, "--format", "perf", "-o", "perf.data")
    text = run(["perf", "script", "--itrace=i1ie", "-F", "tid,ip"]).stdout
    theirs = collections.defaultdict(list)
    for line in text.splitlines():
        tid, address = line.split()
        theirs[tid].append(address)
    ours = {}
    for part in trview("insns", "--no-source", path).stdout.split("\n\n"):
        ours[part.split()[1]] = re.findall(r"^ *\d+  0x0*(\w+)", part, re.M)
    assert ours.keys() == theirs.keys()
    assert all(ours[tid] == theirs[tid] for tid in ours)
    text = run(["perf", "report", "--itrace=i1i", "--stdio", "-n", "--sort", "sym"]).stdout
    name = "fib" if saved == "trace" else "step_two"
    assert (int(re.search(rf"(\d+) +\[\.\] {name}\b", text)[1])
            == report(path, "-f", "self-insns")[name]["self-insns"])


def test_a_failed_export_leaves_no_file(build):
    record(build("calls/work.c", "-g0"))
    Path("run.info").write_text("earlier")
    assert "build it with -g" in trview("export", "-o", "run.info", status=1).stderr
    assert "the trace itself" in trview("export", "--format=dot", "-o", "trstub.trace",
                                        status=1).stderr
    assert sorted(os.listdir()) == ["run.info", "trstub.trace"]
    assert Path("run.info").read_text() == "earlier"
