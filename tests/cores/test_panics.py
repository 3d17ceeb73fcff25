"""trstub run saves a Rust or Go program that fails after a panic, as it was at the panic."""

import json
import re
import signal
from pathlib import Path

import pytest

from harness import run
from harness.views import need

RUST = """
use std::{hint::black_box, panic::catch_unwind, thread};
#[inline(never)] fn boom(value: Option<u32>) -> u32 { value.unwrap() + 1 }
#[inline(never)] fn bang(index: usize) -> u32 { black_box(&[1, 2][..])[index] + 1 }
#[inline(never)] fn chatter(n: u64) { black_box(n); }
struct Noisy;
impl Drop for Noisy { fn drop(&mut self) { (0..100000).for_each(chatter) } }
#[inline(never)] fn outer() -> u32 { let _noisy = Noisy; boom(black_box(None)) + 1 }
#[inline(never)] fn fault() { unsafe { (black_box(8) as *mut u32).write_volatile(1) } }
fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "main" => { black_box(outer()); }
        "thread" => { thread::spawn(outer).join().unwrap(); }
        "threads" => {
            let _ = thread::spawn(outer).join();
            let _ = thread::spawn(|| bang(black_box(5))).join();
            std::process::exit(3);
        }
        "caught" => { let _ = catch_unwind(outer); }
        "fault" => { let _ = catch_unwind(outer); fault(); }
        _ => std::process::exit(101),
    }
}
"""

GO = """
package main
import "os"
var nowhere *int
var sink int
//go:noinline
func chatter(n int) { sink += n }
//go:noinline
func boom() { *nowhere = 1 }
//go:noinline
func bang() { panic("bang") }
//go:noinline
func outer() {
    defer func() { for i := 0; i < 100000; i++ { chatter(i) } }()
    boom()
}
func survive() { defer func() { recover() }(); bang() }
func main() {
    for i := 0; i < 20 && os.Args[1] != "exit"; i++ { survive() }
    switch os.Args[1] {
    case "main": outer()
    case "goroutine": go outer(); select {}
    case "again": defer func() { panic(recover()) }(); outer()
    case "exit": os.Exit(2)
    }
}
"""


@pytest.fixture(scope="module")
def go_program(tmp_path_factory):
    need("go")
    folder = tmp_path_factory.mktemp("go")
    (folder / "panics.go").write_text(GO)
    run(["go", "build", "panics.go"], cwd=folder)
    return folder / "panics"


def supervised(program, how, status, **options):
    """Checks the status against a native run's, and gives what trstub printed."""
    run([program, how], status=status, **options)
    return run(["trstub", "run", "--size", "64k", "-o", "core", program, how], status=status,
               **options).stderr.partition("trstub: ")[2]


def backtraces():
    return run(["trstub", "gdb", "--core", "core", "-nx", "-batch", "-ex", "bt"], merge=True).stdout


def assert_blames_boom(report):
    assert "panicked, and then the process" in report and "chatter" not in report
    assert re.search(r"^> .*outer.*\n(.*\n)*> .*boom", report, re.M)


@pytest.mark.parametrize("how", ["main", "thread"])
def test_a_rust_panic_is_saved_as_it_was_before_unwinding(build, how):
    assert_blames_boom(supervised(build("panics.rs", text=RUST), how, 101))
    assert re.search(r" panics::boom .*\n#\d+ .* panics::outer ", backtraces())


def test_each_rust_thread_that_panicked_and_ended_has_its_history(build):
    assert_blames_boom(supervised(build("panics.rs", text=RUST), "threads", 3))
    threads = json.loads(run(["trview", "info", "--json", "core"]).stdout)["threads"]
    assert [thread["gaps"] for thread in threads] == [0, 0, 0]
    assert re.search(r"^> .*bang", run(["trview", "history", "core"]).stdout, re.M)


def test_a_rust_panic_that_aborts_is_saved_before_its_message(build):
    program = build("panics.rs", "-Cpanic=abort", "-O", text=RUST)
    assert_blames_boom(supervised(program, "thread", -signal.SIGABRT, env={"RUST_BACKTRACE": "1"}))


def test_a_panic_that_was_caught_does_not_hide_a_later_fault(build):
    report = supervised(build("panics.rs", text=RUST), "fault", -signal.SIGSEGV)
    assert "panicked" not in report and re.search(r"^> .*fault", report, re.M)


@pytest.mark.parametrize("how", ["main", "goroutine", "again"])
def test_a_go_panic_is_saved_as_it_was_before_the_deferred_calls(go_program, how):
    supervised(go_program, how, 2)
    history = run(["trview", "history", "core"]).stdout
    assert "main.boom" in history and "chatter" not in history
    assert re.search(r"#0 +runtime.gopanic (.*\n)+.* main.boom .*\n.* main.outer ", backtraces())


def test_a_stripped_go_program_is_saved_too(go_program):
    run(["strip", "-o", "stripped", go_program])
    assert "panicked, and then the process exited" in supervised("./stripped", "main", 2)


@pytest.mark.parametrize("how, status", [("caught", 0), ("exit", 101)])
def test_it_takes_both_a_panic_and_a_failure_in_rust(build, how, status):
    assert supervised(build("panics.rs", text=RUST), how, status) == ""
    assert not Path("core").exists()


@pytest.mark.parametrize("how, status", [("recovered", 0), ("exit", 2)])
def test_it_takes_both_a_panic_and_a_failure_in_go(go_program, how, status):
    assert supervised(go_program, how, status) == ""
    assert not Path("core").exists()
