"""Attaching to a busy server and detaching loses no request and leaves nothing behind."""

import os
from pathlib import Path

from harness import Background, Gdb, run, wait_until
from harness.debugger import pipe_target
from harness.transparency import assert_all_recorded

ROUNDS = int(os.environ.get("TRSTUB_ATTACH_ROUNDS", 12))


def footprint(pid):
    """What the server does not itself change: its stacks and heaps are private and anonymous."""
    proc = Path(f"/proc/{pid}")
    mappings = [line for line in (proc / "maps").read_text().splitlines()
                if "/" in line or line.split()[1] not in ("rw-p", "---p") or line < "556"]
    signals = [line for line in (proc / "status").read_text().splitlines()
               if line.startswith(("SigBlk", "SigIgn", "SigCgt", "TracerPid"))]
    return [line for line in mappings if "[heap]" not in line], signals, os.listdir(proc / "fd")


def test_attach_and_detach_under_load(build):
    program = build("busy_server.c", "-O1")
    with Background([program]) as server:
        port = server.expect(r"port (\d+)\n")[1]

        def idle_footprint():
            wait_until(lambda: len(os.listdir(f"/proc/{server.pid}/task")) == 1)
            return footprint(server.pid)

        # The C library sets itself up when the first thread starts.
        run([program, port], input="")
        before = idle_footprint()
        with Background([program, port]) as clients:
            for turn in range(ROUNDS):
                run(["trstub", "run", "--recorder", "soft", "--stats", "stats", "-o", "core",
                     "--duration", f"{1 + turn % 6 * 10}ms", "-p", server.pid])
            clients.process.stdin.close()
            assert clients.wait() == 0 and "requests answered" in clients.output
        assert idle_footprint() == before
    assert_all_recorded(ROUNDS)


POLLING = """
#include <poll.h>
#include <stdio.h>
int seven(void) { return 7; }
int main(void) { printf("polled %d\\n", poll(&(struct pollfd){0, POLLIN}, 1, 1000000)); }
"""


def test_a_function_that_gdb_calls_leaves_no_signal_and_no_broken_sleep(build):
    program = build("polling.c", text=POLLING)
    with Background([program]) as process:
        wait_until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().startswith("7 "))
        target = pipe_target(["--recorder=soft", "--attach", "-", process.pid])
        with Gdb(program, target=target) as gdb:
            assert "= 7" in gdb("record btrace", "print seven()", "detach")
        process.send("")
        process.expect("polled 1")
