"""The order of the folders, as docs/architecture.md gives it, and other rules of layout."""

import re
from collections import defaultdict

from harness import SOURCE

# A file may include its own folder and any that comes before it.
ORDER = """
    base proto
    decoder/flow decoder/format decoder/kernel decoder/symbols decoder/hits decoder/calls
    decoder/import
    decoder/text decoder/views/output decoder/views/common decoder/export decoder/views
    gdb-scripts
    server/process server/translate server/record server/record/soft server/record/hardware
    server/save server/replay server/replay/capture server/save/core server/save/run
    server/probe/compile server/probe/locate server/probe/points server/probe/kernel server/probe
    server/supervise server/replay/play server/replay/rerun server/target
    server/rsp/transport server/rsp/session server/rsp/agent server/rsp/control server/rsp/packets
    server/rsp server/commands
""".split()
# A folder does not include these, although they come before it.
KEPT_APART = {
    "decoder/": ("proto/",),
    "gdb-scripts/": ("proto/",),
    "server/": ("gdb-scripts/", "decoder/views/", "decoder/export/"),
    "server/record/hardware/": ("server/translate/", "server/record/soft/"),
    "server/replay/play/": ("server/replay/capture/",),
    "server/save/run/": ("server/save/core/",),
}
# These headers are seen only from inside the folders named.
PRIVATE = {
    "server/process/internal.h": ("server/process/",),
    "server/record/recorder.h": ("server/record/",),
    "server/record/soft/": ("server/record/soft/",),
    "server/translate/": ("server/translate/", "server/record/soft/", "server/probe/points/",
                          "server/replay/"),
    "server/translate/translated_space.h": ("server/translate/",),
}


def sources():
    found = [path for top in ("base", "proto", "decoder", "server", "gdb-scripts")
             for path in (SOURCE / top).rglob("*.[chS]")]
    assert len(found) > 100
    return [(str(path.relative_to(SOURCE)), path.read_text()) for path in found]


def folder_of(name):
    return name.rpartition("/")[0]


def may_include(name, header):
    return (ORDER.index(folder_of(header)) <= ORDER.index(folder_of(name))
            and not any(name.startswith(user) and header.startswith(others)
                        for user, others in KEPT_APART.items())
            and all(name.startswith(users)
                    for private, users in PRIVATE.items() if header.startswith(private)))


def test_each_folder_has_its_place_in_the_order():
    assert {folder_of(name) for name, _ in sources()} == set(ORDER)


def test_the_manual_lists_the_folders_in_that_order():
    page = (SOURCE / "docs/architecture.md").read_text()
    assert re.findall(r"^\| `([\w/-]+)/` \|", page, re.M) == ORDER


def test_no_folder_includes_a_later_one():
    assert [f"{name}: {header}" for name, text in sources()
            for header in re.findall(r'^#include "(.*)"', text, re.M)
            if not may_include(name, header)] == []


def test_each_type_name_is_defined_once():
    places = defaultdict(list)
    for name, text in sources():
        for tag in re.findall(r"\b(?:struct|enum|union) (\w+) \{", text):
            places[tag].append(name)
        for alias in re.findall(r"^typedef (?:VECTOR\(.*\)|[\w ]+?) \**(\w+)[;(]", text, re.M):
            places[alias].append(name)
    assert len(places) > 100
    assert {tag: names for tag, names in places.items() if len(names) > 1} == {}


def test_nobody_compares_the_name_of_a_recorder():
    assert [name for name, text in sources()
            if re.search(r'cmp\([^;]*"(soft|step)"', text)] == []


def test_only_the_server_uses_ptrace():
    assert [name for name, text in sources()
            if "sys/ptrace.h" in text and not name.startswith("server/")] == []
