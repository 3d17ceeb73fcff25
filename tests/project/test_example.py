"""The session that ./quickstart shows."""

from harness import SOURCE, gdb_batch


def test_the_example_steps_back_to_its_bug(build):
    program = build(SOURCE / "examples" / "orders.c", "-O0")
    script = SOURCE / "examples" / "orders.gdb"
    shown = gdb_batch(program, f"source {script}", target="", cwd=program.parent)
    assert "SIGSEGV" in shown
    assert "    refuse\tinst" in shown
    assert "order->customer = NULL" in shown.rpartition("(gdb) reverse-step")[2]
