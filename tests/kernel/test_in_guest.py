"""-K, kernel probes and --system, under Debian's kernel in QEMU. `make check-kernel` runs these.

The guest boots once and runs guest-steps. The tests then read what it left, outside the guest.
"""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest
from harness import BUILD, SOURCE, run
from harness.views import need, report, trview, trview_json

pytestmark = pytest.mark.skipif(not os.environ.get("TRSTUB_GUEST"),
                                reason="it takes minutes; run `make check-kernel`")
PANICKED = 124
SECONDS = 3000


@pytest.fixture(scope="module")
def results(tmp_path_factory, build):
    need("qemu-system-x86_64", "cpio", "trace-cmd")
    folder = tmp_path_factory.mktemp("guest")
    program = build("syscalls_for_kernel.c", "-static", output="subject")
    run([SOURCE / "tests/tools/in-guest", SOURCE / "tests/kernel/guest-steps", BUILD, program],
        env={"GUEST_DUMP": str(folder / "vmcore"), "GUEST_SECONDS": str(SECONDS)}, cwd=folder,
        status=PANICKED, timeout=SECONDS + 60)
    trview("import", "--vmcore", folder / "vmcore", "-o", folder / "panic.trace")
    (folder / "vmcore").unlink()
    return folder


@pytest.fixture(autouse=True)
def among_results(results, in_own_folder, monkeypatch):
    monkeypatch.chdir(results)


def text(name):
    return Path(name).read_text()


def chrome_events(*words):
    return json.loads(trview("export", "--format", "chrome", *words).stdout)["traceEvents"]


def paths(trace, *options):
    """Counts the calls in a trace by their paths, such as main;f;g."""
    stacks, counts = {}, Counter()
    for event in chrome_events(trace, *options):
        stack = stacks.setdefault(event.get("tid"), [])
        if event["ph"] == "B":
            stack.append(event["name"])
            counts[";".join(stack)] += 1
        elif event["ph"] == "E":
            stack.pop()
    return counts


def values(trace, place):
    return [hit["values"] for hit in trview_json("events", trace) if hit["place"] == place]


def test_each_write_to_a_pipe_is_under_its_own_function():
    path = "main;send_byte;write;__x64_sys_write;ksys_write;vfs_write;pipe_write"
    assert paths("calls.trace")[path] == 100
    assert report("calls.trace")["pipe_write"]["calls"] == 100
    assert "(100) pipe_write" in trview("graph", "calls.trace", "send_byte").stdout
    assert "gap" not in trview("replay", "calls.trace").stdout


def without_interrupts(counts):
    return {path: count for path, count in counts.items()
            if not re.search("irq|sysvec|schedule|cond_resched;|rcu_", path)}


def test_the_kernel_calls_agree_with_trace_cmd():
    theirs, stack = Counter(), []
    for line in run(["trace-cmd", "report", "-R", "-i", "oracle.dat"]).stdout.splitlines():
        entry = re.search(r"funcgraph_entry: +func=(\S+) depth=(\d+)", line)
        if entry:
            stack[int(entry[2]):] = [entry[1]]
            if stack[0] == "__x64_sys_write":
                theirs[";".join(stack)] += 1
    ours = Counter()
    for path, count in paths("calls.trace", "--demangle", "no").items():
        if "__x64_sys_write" in path:
            ours[path[path.index("__x64_sys_write"):]] += count
    assert len(without_interrupts(ours)) > 8
    assert without_interrupts(ours) == without_interrupts(theirs)


def test_only_the_programs_own_system_calls_are_kept():
    entered = {path.split(";")[-1] for path in paths("calls.trace", "-F", "main")
               if re.search(r";__x64_sys_\w+$", path)}
    assert entered == {f"__x64_sys_{name}"
                       for name in ("pipe2", "write", "openat", "read", "close", "mmap")}
    assert not [path for path in paths("calls.trace") if ";touch;" in path]


def test_filters_apply_to_kernel_calls():
    assert set(report("calls.trace", "-F", "vfs_write", "-D", "1")) == {"vfs_write"}
    assert "pipe_write" not in report("calls.trace", "-N", "ksys_write")
    assert "send_byte" in report("calls.trace", "-C", "pipe_write")
    assert "slurp" not in report("calls.trace", "-C", "pipe_write")


def test_threads_children_and_faults_have_their_kernel_calls():
    found = paths("family.trace", "--tid", "subject")
    for end in ("send_from_thread;send_byte;write;__x64_sys_write;ksys_write;vfs_write",
                "replace;execl;execve;__x64_sys_execve", "main;touch;handle_mm_fault"):
        assert sum(count for path, count in found.items() if path.endswith(end)) == 1, end
    assert not [path for path in found if "ptrace_notify" in path or "ptrace_stop" in path]
    assert [path for path in found if re.search("do_wait;linux:schedule$", path)]


def test_the_machine_is_recorded_around_a_program():
    threads = trview_json("timeline", "family.trace")["threads"]
    assert sum(thread["names"] == ["subject"] for thread in threads) == 3
    assert [thread for thread in threads if thread["names"][0].startswith(("kworker", "rcu"))]


def test_a_probe_shows_the_name_and_size_of_each_file_read():
    assert values("probes.trace", "kernel:vfs_read") == [
        {"count": 11, "name": "alpha.txt", "size": 6},
        {"count": 222, "name": "beta.txt", "size": 12}]
    assert values("probes.trace", "kernel:vfs_read%return") == [
        {"retval": 6, "count": 11}, {"retval": 12, "count": 222}]
    assert values("probes.trace", "kernel:ksys_read")[0] == {
        "raw": 11, "twice": 22, "bad": "<fault>", "$comm": "subject"}
    assert "kernel:filp_close do count: " in text("probes.out")
    table = trview("events", "probes.trace", "kernel:vfs_read", "--hist", "name").stdout
    assert re.search(r'"beta.txt" +1 +222 +12', table)


def test_a_condition_picks_one_hit_whose_stack_goes_on_into_the_program():
    hit, = trview_json("events", "probes.trace", "kernel:rw_verify_area")
    names = [frame.split()[0] for frame in hit["stack"]]
    assert hit["values"] == {"name": "beta.txt"}
    assert names[:3] == ["rw_verify_area", "vfs_read", "ksys_read"]
    assert names[-3:] == ["read", "slurp", "main"]
    assert [each["filename"] for each in values("probes.trace", "kernel:do_sys_openat2")] == [
        "alpha.txt"]


def test_actions_fire_before_the_thread_runs_on():
    assert re.search(r"^> +read ", trview("history", "probes.core").stdout, re.M)
    assert values("probes.core", "kernel:vfs_read") == [{"count": 222}]
    assert values("switches.trace", "kernel:vfs_read") == [{"name": "beta.txt"}]


def test_functions_are_listed_and_slips_are_named():
    assert "kernel:vfs_read\n    file: struct file *\n" in text("listing.out")
    assert "did you mean f_path" in text("misspelt.out") and text("misspelt.status") == "2\n"


def test_a_process_that_trstub_did_not_start_shows_under_each_name():
    thread, = [thread for thread in trview_json("timeline", "system.trace")["threads"]
               if "first" in thread["names"]]
    assert thread["names"][1:] == ["first", "second", "subject"] and thread["on_cpu_ns"] > 0
    events = trview("events", "system.trace", "--tid", "second").stdout
    assert 'kernel:vfs_read name="beta.txt"' in events
    assert re.search(r"read\(\d+, 0x\w+, 222\) = 12", events)
    cpus = trview_json("timeline", "system.trace", "--by", "cpu")["cpus"]
    assert thread["on_cpu_ns"] == pytest.approx(sum(
        each["on_cpu_ns"] for cpu in cpus for each in cpu["threads"]
        if each["tid"] == thread["tid"]), abs=len(cpus))


def test_the_turns_on_a_cpu_do_not_overlap_in_the_chrome_export():
    events = chrome_events("system.trace")
    track, = [event["tid"] for event in events
              if event["ph"] == "M" and event["args"]["name"] == "CPU 0"][:1]
    turns = [event for event in events if event["ph"] == "X" and event["tid"] == track]
    assert len(turns) > 5
    assert all(a["ts"] + a["dur"] <= b["ts"] + 0.002 for a, b in zip(turns, turns[1:]))


def test_lost_records_are_told_of():
    assert "some are lost" in text("overflow.out")
    assert values("overflow.trace", "linux:lost-events")


def test_the_flight_recorder_saves_only_the_latest():
    assert re.findall(r"saved flight/\S+: (.*)", text("flight.out")) == [
        "snapshot at a hit of kernel:vfs_read", "snapshot, as a signal to trstub asked",
        "trstub was interrupted"]
    assert len(list(Path("flight").iterdir())) == 2
    assert values("by_probe.trace", "kernel:vfs_read") == [{"name": "beta.txt"}]
    assert 0 < len(values("by_probe.trace", "write")) < 1000


def test_around_a_program_the_flight_recorder_saves_only_a_crash():
    assert not Path("around.trace").exists()
    assert text("around_crash.status") == "139\n"
    assert "kill" in trview("events", "crash.trace").stdout


def test_a_process_that_is_attached_to_has_its_kernel_calls():
    assert sum(count for path, count in paths("attached.trace").items()
               if path.endswith(";pipe_write")) == 7


def test_after_a_panic_the_history_ends_in_the_handler_of_the_key():
    first = trview("history", "panic.trace").stdout.split("\n\n")[0]
    assert "on which the kernel panicked" in first
    assert re.search(r'=> last in thread \d+ "asker" .*, in sysrq_handle_crash$', first.strip())
    assert re.search(r"linux:panic\n +at panic\n +at sysrq_handle_crash", first)
    assert values("panic.trace", "kernel:vfs_read")[-1:] == [{"name": "alpha.txt"}]
    assert {"name": "beta.txt"} not in values("panic.trace", "kernel:vfs_read")


@pytest.mark.parametrize("step, before", [
    ("calls", "before"), ("family", "reset"), ("probes", "reset"), ("snapshot", "reset"),
    ("misspelt", "reset"), ("system", "reset"), ("overflow", "reset"), ("killed", "reset"),
    ("killed_with_guard", "reset"), ("flight", "reset"), ("around", "reset"),
    ("attached", "reset")])
def test_the_tracing_folder_is_as_it_was(step, before):
    assert text(f"{step}.state") == text(f"{before}.state")
    assert step == "misspelt" or text(f"{step}.status") == "0\n"
    assert not step.startswith("killed") or "kprobe_events:p:trstub_" in text(f"{step}.during")


def test_someone_elses_tracing_is_left_alone():
    def settings(step):
        return re.sub(r".*entries.*", "", text(f"{step}.state"))

    assert re.fullmatch(r"trstub: -K needs .* in use, as \S+/set_event shows; .*\n",
                        text("in_use.out"))
    assert settings("in_use") == settings("beside") == settings("other")
    assert len(values("beside.trace", "kernel:vfs_read")) == 2
    assert "/subject" in text("other.trace")
