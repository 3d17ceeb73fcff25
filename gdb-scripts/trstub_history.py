"""A thread's instructions and calls, numbered as GDB's `record btrace` numbers them.

They come from the stub's replay where there are values, and from `record btrace` where not.
"""

import re
import zlib
from array import array
from bisect import bisect_right
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Union

import gdb
from trstub_stub import ask, breakpoints_disabled, read_object, thread_id

# The stub's word for an instruction is its address, with one of these classes above it.
CLASS_SHIFT = 56
ADDRESS_MASK = (1 << CLASS_SHIFT) - 1
JUMPS, CALLS, RETURN = (2, 4), (3, 5), 6
CALL_BYTES = 5


class Function(NamedTuple):
    name: str
    start: int  # 0 if no symbol covers the code
    symtab: Optional[gdb.Symtab]


class Segment:
    """A stretch of instructions in one function, or a gap, which `name` then describes."""

    def __init__(self, first: int, function: Function, level: int = 0,
                 caller: Optional["Segment"] = None, tail_called: bool = False) -> None:
        self.first = first
        self.function = function
        self.level = level
        self.caller = caller
        self.tail_called = tail_called
        self.is_gap = False


class Functions(Dict[int, Function]):
    """The function at each address. One function is always the same object."""

    def __init__(self) -> None:
        super().__init__()
        self.known: Dict[int, Function] = {0: Function("??", 0, None)}

    def __missing__(self, pc: int) -> Function:
        block: Any = gdb.selected_inferior().progspace.block_for_pc(pc)
        while block and block.superblock and not block.superblock.is_static:
            block = block.superblock
        if block and block.function:
            found = Function(block.function.print_name, int(block.function.value().address),
                             block.function.symtab)
        else:
            text = gdb.execute(f"info symbol {pc}", to_string=True) or ""
            symbol = re.match(r"(.*?)(?: \+ (\d+))? in section ", text)
            found = Function(symbol[1], pc - int(symbol[2] or 0), None) if symbol else self.known[0]
        self[pc] = self.known.setdefault(found.start, found)
        return self[pc]


def find_caller(segment: Optional[Segment], function: Function) -> Optional[Segment]:
    while segment and segment.function is not function:
        segment = segment.caller
    return segment


def after_return(last: Segment, first: int, function: Function) -> Segment:
    caller = find_caller(last.caller, function)
    if caller:
        return Segment(first, function, caller.level, caller.caller, caller.tail_called)
    # The call is older than the history, unless the thread has switched stacks.
    oldest = last
    while oldest.caller and oldest.tail_called:
        oldest = oldest.caller
    return Segment(first, function, (last if oldest.caller else oldest).level - 1)


def next_segment(last: Segment, word: int, first: int, pc: int, function: Function) -> Segment:
    """Returns the segment of the instruction at `pc`, which ran after the one of `word`."""
    kind = word >> CLASS_SHIFT
    name = last.function.name
    if kind == RETURN:
        return after_return(last, first, function)
    if kind in CALLS and pc != (word & ADDRESS_MASK) + CALL_BYTES:
        return Segment(first, function, last.level + 1, last)
    if kind in JUMPS and pc != function.start and name.startswith("_Unwind_") and find_caller(
            last.caller, function):
        return after_return(last, first, function)
    if kind in JUMPS and (pc == function.start or not function.start and last.function.start):
        return Segment(first, function, last.level + 1, last, tail_called=True)
    if function is last.function:
        return last
    return Segment(first, function, last.level, last.caller, last.tail_called)


class History:
    """Instructions count from 1. The one numbered `end` has yet to run."""

    functions: Functions
    segments: List[Segment]
    segments_end: int  # the last segment may have the instruction that has yet to run
    end: int
    position: Optional[int]  # of the next instruction, unless the thread is in the present
    identity: object  # changes when the numbers do

    def instruction(self, number: int) -> Union[int, str]:
        """Returns its address, or the description of a gap."""
        raise NotImplementedError

    def go_to(self, number: int) -> None:
        raise NotImplementedError

    def segment_at(self, number: int) -> int:
        return bisect_right([segment.first for segment in self.segments], number)

    def instructions_of(self, segment: int) -> range:
        return range(self.segments[segment - 1].first,
                     self.segments[segment].first if segment < len(self.segments)
                     else self.segments_end)


def go_as_aimed(quietly: bool = False) -> None:
    """Has the stub make the move that it has been given, and GDB see it as a stop."""
    with breakpoints_disabled():
        gdb.execute("with exec-direction reverse -- with suppress-cli-notifications on -- stepi",
                    to_string=quietly)
    gdb.execute("sharedlibrary", to_string=True)


class Replayed(History):
    def __init__(self) -> None:
        self.identity = self.serial = 0
        self.words: Sequence[int] = ()
        self.segments = []

    def refresh(self) -> "Replayed":
        annex = f"{thread_id(gdb.selected_thread()):x},{self.serial:x}"
        head, _, packed = read_object("trstub-listing", annex).partition(b";")
        serial, index, is_present = (int(field, 16) for field in head.split(b","))
        if serial != self.serial:
            words = array("Q", zlib.decompress(packed))
            self.functions = Functions()
            self.segments = self.find_segments(words)
            self.words = words
            self.identity = self.serial = serial
        self.end = max(len(self.words), 1)
        self.position = None if is_present or index + 1 >= self.end else index + 1
        return self

    def find_segments(self, words: Sequence[int]) -> List[Segment]:
        segments = [Segment(1, self.functions[word & ADDRESS_MASK]) for word in words[:1]]
        before = 0
        for number, word in enumerate(words, 1):
            last = segments[-1]
            function = self.functions[word & ADDRESS_MASK]
            if before >> CLASS_SHIFT > 1 or function is not last.function:
                segment = next_segment(last, before, number, word & ADDRESS_MASK, function)
                if segment is not last:
                    segments.append(segment)
            before = word
        self.segments_end = len(words) + 1
        if segments and segments[-1].first == len(words):  # Nothing has run there yet.
            self.segments_end = segments.pop().first
        lowest = min((segment.level for segment in segments), default=0)
        for segment in segments:
            segment.level -= lowest
        return segments

    def instruction(self, number: int) -> Union[int, str]:
        return self.words[number - 1] & ADDRESS_MASK

    def go_to(self, number: int) -> None:
        ask(f"Qtrstub-aim-listed:{number - 1:x}")
        go_as_aimed()


class Branches(History):
    def __init__(self, recording: Any) -> None:
        self.recording = recording
        self.functions = Functions()
        self.listed = recording.instruction_history or ()
        self.end = len(self.listed) + 1
        replay = recording.replay_position
        self.position = replay.number if replay else None
        self.identity = gdb.selected_thread().global_num, self.end
        calls = recording.function_call_history or ()
        self.segments = [self.segment_for(call) for call in calls]
        self.segments_end = self.segments[-1].first + len(calls[-1].instructions) if calls else 1

    def listed_at(self, number: int) -> Any:
        return self.listed[number - 1] if number < self.end else self.recording.end

    def segment_for(self, call: Any) -> Segment:
        first = call.instructions[0].number
        pc = self.instruction(first)
        function = Function(pc, 0, None) if isinstance(pc, str) else self.functions[pc]
        segment = Segment(first, function, call.level)
        segment.is_gap = isinstance(pc, str)
        return segment

    def instruction(self, number: int) -> Union[int, str]:
        listed = self.listed_at(number)
        if hasattr(listed, "pc"):
            return int(listed.pc)
        return f"[decode error ({listed.error_code}): {listed.error_string}]"

    def go_to(self, number: int) -> None:
        self.recording.goto(self.listed_at(number))
