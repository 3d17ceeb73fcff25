"""GDB's `record` and bookmark commands, for a session with values.

GDB has those commands only under `record btrace`, where it goes backwards by itself and shows no
variable. These take their place, and keep their arguments and their output. When a process has no
values, `record btrace` is turned on for it, and they show that.
"""

import re
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

import gdb
from trstub_history import Branches, History, Replayed, go_as_aimed
from trstub_stub import ask, has_values, thread_id, values_state

BEGINNING = "0,0,0"
PRESENT = "0,ffffffffffffffff,0"
NOT_RECORDING = ("No recording is currently active.\n"
                 'Use the "record full" or "record btrace" command first.')

replayed = Replayed()


def btrace() -> Any:
    return gdb.current_recording() if gdb.selected_thread() else None


def current_history() -> History:
    if btrace():
        return Branches(btrace())
    if not has_values():
        raise gdb.GdbError(NOT_RECORDING)
    return replayed.refresh()


def go_to_moment(moment: str) -> None:
    ask(f"Qtrstub-aim:{moment}")
    go_as_aimed()


class Replacement(gdb.Command):
    """Takes the place of one of GDB's commands, and keeps its help."""

    def __init__(self, name: str, run: Callable[[str], None],
                 fall_back: Callable[[], None]) -> None:
        text = (gdb.execute(f"help {name}", to_string=True) or "").strip()
        text = text.partition("\n")[2] if text.startswith(name) else text  # a line of aliases
        self.__doc__ = text.partition("\n\nList of ")[0]
        super().__init__(name, gdb.COMMAND_OBSCURE)
        self.run = run
        self.fall_back = fall_back

    def run_or_fall_back(self, argument: str) -> None:
        """A replay may turn out to fail, as on another CPU. The branches are then shown."""
        had_values = has_values()
        try:
            self.run(argument)
        except gdb.GdbError as error:
            if not had_values or has_values():
                raise
            gdb.write(f"{error}\n")
            self.fall_back()
            self.run(argument)

    def invoke(self, argument: str, from_tty: bool) -> None:
        if argument.strip() not in ("", "+", "-") and not re.fullmatch(r"/\w+\s*[-+]?", argument):
            self.dont_repeat()
        try:
            self.run_or_fall_back(argument.strip())
        except gdb.error as error:
            raise gdb.GdbError(str(error)) from None


class Pager:
    """Chooses the rows that a history command shows, from its argument and from the last ones."""

    def __init__(self, command: str, modifiers: str) -> None:
        self.command = command
        self.modifiers = modifiers
        self.shown = range(0)
        self.shown_of: object = None

    def split(self, argument: str) -> Tuple[str, str]:
        parts = re.fullmatch(r"((?:/\S*\s*)*)(.*)", argument, re.S)
        assert parts
        if "/" in parts[1].split():
            raise gdb.GdbError("Missing modifier.")
        letters = re.sub(r"[/\s]", "", parts[1])
        for letter in letters:
            if letter not in self.modifiers:
                raise gdb.GdbError(f"Invalid modifier: {letter}.")
        return letters, parts[2]

    def choose(self, argument: str, history: History, end: int, here: int) -> range:
        """Rows count from 1 up to before `end`, and the thread stands at row `here`."""
        if end <= 1:
            raise gdb.GdbError("No trace.")
        size = int(gdb.parameter(f"record {self.command}-size") or end)
        place = history.identity, history.position
        if argument not in ("", "+", "-"):
            rows = self.named(argument, size, end)
        elif place == self.shown_of and argument == "-":
            rows = range(max(self.shown.start - size, 1), self.shown.start)
        elif place == self.shown_of:
            rows = range(self.shown.stop, min(self.shown.stop + size, end))
        else:
            first = max(min(here + 1 - size if argument == "-" else here, end - size), 1)
            rows = range(first, min(first + size, end))
        if not rows and argument in ("", "+", "-"):
            gdb.write(f"At the {'start' if argument == '-' else 'end'} of the branch trace "
                      "record.\n")
        self.shown, self.shown_of = rows, place
        return rows

    @staticmethod
    def named(argument: str, size: int, end: int) -> range:
        parts = re.match(r"(\d+)\s*(?:,\s*([-+]?)\s*(\d*))?", argument)
        if not parts or parts[3] == "":
            rest = argument[parts.end() if parts else 0:]
            raise gdb.GdbError(f"Expected positive number, got: {rest}.")
        if argument[parts.end():].strip():
            raise gdb.GdbError(f"Junk after argument: {argument[parts.end():]}.")
        first, other = int(parts[1]), int(parts[3] or size)
        last = other if parts[2] == "" else first + other - 1
        if parts[2] == "-":
            first, last = max(first - other + 1, 1), first
        if last < first:
            raise gdb.GdbError("Bad range.")
        if not 1 <= first <= end:
            raise gdb.GdbError("Range out of bounds.")
        return range(first, min(last + 1, end))


call_pager = Pager("function-call-history", "cil")
instruction_pager = Pager("instruction-history", "msrbfp")


def lines_of(history: History, number: int) -> str:
    symtab = history.segments[number - 1].function.symtab
    if not symtab:
        return "\tat "
    places = [gdb.find_pc_line(int(pc))
              for pc in set(map(history.instruction, history.instructions_of(number)))]
    lines = sorted({place.line for place in places if place.line and place.symtab
                    and place.symtab.filename == symtab.filename})
    return f"\tat {symtab.filename}" + (f":{lines[0]}" if lines else "") + (
        f",{lines[-1]}" if len(lines) > 1 else "")


def show_calls(argument: str) -> None:
    letters, argument = call_pager.split(argument)
    history = current_history()
    end = len(history.segments) + 1
    here = history.segment_at(history.position) if history.position else end
    for number in call_pager.choose(argument, history, end, here):
        segment = history.segments[number - 1]
        instructions = history.instructions_of(number)
        shown = "" if segment.is_gap else letters
        gdb.write(f"{number}\t" + "  " * segment.level * ("c" in shown) + segment.function.name
                  + f"\tinst {instructions.start},{instructions.stop - 1}" * ("i" in shown)
                  + (lines_of(history, number) if "l" in shown else "") + "\n")


def lines_starting_at(pc: int) -> Tuple[Optional[gdb.Symtab], range]:
    symtab = gdb.find_pc_line(pc).symtab
    lines = [entry.line for entry in symtab.linetable() if entry.pc == pc] if symtab else []
    return symtab, range(min(lines, default=0), max(lines, default=-1) + 1)


def show_source(symtab: gdb.Symtab, lines: range) -> None:
    try:
        text = Path(symtab.fullname()).read_text(errors="replace").split("\n")
    except OSError:
        text = []
    for line in lines:
        gdb.write(f"{symtab.filename}:{line}\t{text[line - 1]}\n" if line <= len(text)
                  else f"{line}\tin {symtab.filename}\n")


def disassemble(pc: int, letters: str) -> str:
    raw = "".join(letter for letter in "rb" if letter in letters)[:1]
    try:
        text = gdb.execute(f"disassemble {'/' * len(raw)}{raw} {pc},+1", to_string=True) or ""
    except gdb.error as error:  # The code was not there at this moment.
        text = f"\n   0x{pc:016x}:\t{error}"
    line = text.split("\n")[1]
    if "f" in letters:
        line = re.sub(r" <.*(\+\d+>:\t)", r" <\1", line, count=1)
    return line.replace("=>", "  ", 1) if "p" in letters else line


def show_instructions(argument: str) -> None:
    letters, argument = instruction_pager.split(argument)
    history = current_history()
    shown: Tuple[str, range] = "", range(0)
    for number in instruction_pager.choose(argument, history, history.end,
                                           history.position or history.end):
        pc = history.instruction(number)
        if isinstance(pc, str):
            gdb.write(f"{pc}\n")
            continue
        symtab, lines = lines_starting_at(pc) if set(letters) & set("ms") else (None, range(0))
        if symtab and lines and not (symtab.filename == shown[0] and set(lines) <= set(shown[1])):
            show_source(symtab, lines)
            shown = symtab.filename, lines
        gdb.write(f"{number}\t{disassemble(pc, letters)}\n")


def describe_recording(argument: str) -> None:
    if not btrace() and not has_values():
        gdb.write("No recording is currently active.\n")
        return
    history = current_history()
    thread = gdb.selected_thread()
    name = re.search(r"\((.*)\)\]$", (gdb.execute("thread", to_string=True) or "").strip())
    formats = {"pt": "Intel Processor Trace", "bts": "Branch Trace Store"}
    gdb.write("Active record target: record-btrace\n"
              f"Recording format: {formats[btrace().format] if btrace() else 'trstub, with values'}"
              f".\nRecorded {history.end - 1} instructions in {len(history.segments)} functions "
              f"({sum(segment.is_gap for segment in history.segments)} gaps) "
              f"for thread {thread.num} ({name[1] if name else thread.name}).\n")
    if history.position:
        gdb.write(f"Replay in progress.  At instruction {history.position}.\n")


def go_to(argument: str) -> None:
    if not argument:
        raise gdb.GdbError("Command requires an argument (insn number to go to).")
    call_pager.shown_of = instruction_pager.shown_of = None
    ends = {"begin": BEGINNING, "start": BEGINNING, "end": PRESENT}
    if argument in ends and not btrace() and has_values():
        go_to_moment(ends[argument])
    else:
        history = current_history()
        number = (history.end if argument == "end" else 1 if argument in ends
                  else int(gdb.parse_and_eval(argument)))
        if not 1 <= number <= history.end:
            raise gdb.GdbError("No such instruction.")
        history.go_to(number)
    if not btrace():  # GDB has shown the frame.
        gdb.execute("frame")


class Bookmarks:
    def __init__(self) -> None:
        self.marks: Dict[int, Tuple[int, str, int]] = {}  # the pc, the moment and the thread
        self.made = 0

    def add(self, argument: str) -> None:
        if not has_values():
            raise gdb.GdbError("A bookmark needs values in the past, and this process has none.")
        moment = ask("qtrstub-moment").decode()
        frame = gdb.newest_frame()
        self.made += 1
        self.marks[self.made] = int(frame.pc()), moment, thread_id(gdb.selected_thread())
        gdb.write(f"Saved bookmark {self.made} at {int(frame.pc()):#x} "
                  f"(line {frame.find_sal().line})\n")

    def numbers(self, argument: str) -> List[int]:
        numbers: List[int] = []
        for word in argument.split():
            first, _, last = word.partition("-")
            numbers += range(int(gdb.parse_and_eval(first)),
                             int(gdb.parse_and_eval(last or first)) + 1)
        return numbers if argument else list(self.marks)

    def go_to(self, argument: str) -> None:
        if argument in ("", "begin", "start", "end"):
            go_to(argument)
            return
        number = int(gdb.parse_and_eval(argument))
        if number not in self.marks:
            raise gdb.GdbError(f"goto-bookmark: no bookmark found for '{argument}'.")
        _, moment, tid = self.marks[number]
        go_to_moment(moment)
        for thread in gdb.selected_inferior().threads():
            if thread_id(thread) == tid:
                thread.switch()
        gdb.execute("frame")

    def show(self, argument: str) -> None:
        if not self.marks:
            gdb.write("No bookmarks.\n")
        for number in self.numbers(argument) if self.marks else ():
            gdb.write(f"   {number}       {self.marks[number][0]:#x}    '{self.marks[number][1]}'\n"
                      if number in self.marks else f"No bookmark #{number}\n")

    def delete(self, argument: str) -> None:
        for number in self.numbers(argument):
            if not self.marks.pop(number, None):
                gdb.write(f"warning: No bookmark #{number}.\n")


class Switch(gdb.Command):
    """Have `record btrace` and `record stop` start and stop the recording of values.
Those commands call this by themselves, before and after they run."""

    STARTING = (("", "record"), ("record", "full"), ("record", "btrace"), ("record btrace", "pt"),
                ("record btrace", "bts"))

    def __init__(self) -> None:
        super().__init__("trstub switch", gdb.COMMAND_OBSCURE, gdb.COMPLETE_NONE)
        self.by_itself = False
        self.fallen_back: Set[int] = set()
        for prefix, command in (*self.STARTING, ("record", "stop")):
            action = "stop" if command == "stop" else "start"
            gdb.execute(f"define {prefix} hook-{command}\ntrstub switch before-{action}\nend")
            gdb.execute(f"define {prefix} hookpost-{command}\ntrstub switch after-{action}\nend")

    def invoke(self, argument: str, from_tty: bool) -> None:
        if self.by_itself or not gdb.selected_thread():
            return
        if argument == "before-start" and has_values():
            raise gdb.GdbError('The process is already being recorded.  Use "record stop" to stop '
                               "recording first.")
        if argument == "after-start" and values_state() == "stopped":
            ask("Qtrstub-values:1")
            self.follow_values()
        if argument == "before-stop" and has_values() and not btrace():
            if values_state() == "past":
                go_to_moment(PRESENT)
            self.run_unhooked("record btrace")  # so that GDB has something to stop
        if argument == "after-stop":
            ask("Qtrstub-values:0")

    def run_unhooked(self, command: str) -> None:
        self.by_itself = True
        try:
            gdb.execute(command, to_string=True)
        finally:
            self.by_itself = False

    def follow_values(self, event: Any = None) -> None:
        """Has `record btrace` on for just as long as the selected process has no values."""
        state, pid = values_state(), gdb.selected_inferior().pid
        if state == "present" and btrace():
            self.run_unhooked("record stop")
        if state != "none":
            self.fallen_back.discard(pid)
        elif pid and pid not in self.fallen_back and not btrace():
            self.fallen_back.add(pid)
            self.run_unhooked("record btrace")


def use_values() -> None:
    """`trstub gdb` calls this once it has connected to a stub that has values."""
    if not hasattr(getattr(gdb.selected_inferior(), "connection", None), "send_packet"):
        return  # That takes GDB 12.
    bookmarks, switch = Bookmarks(), Switch()
    for name, run in (("record function-call-history", show_calls),
                      ("record instruction-history", show_instructions),
                      ("info record", describe_recording),
                      ("record goto", go_to),
                      ("bookmark", bookmarks.add),
                      ("goto-bookmark", bookmarks.go_to),
                      ("info bookmarks", bookmarks.show),
                      ("delete bookmark", bookmarks.delete)):
        Replacement(name, run, switch.follow_values)
    gdb.events.stop.connect(switch.follow_values)
    switch.follow_values()
