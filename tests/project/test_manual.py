"""The README and docs/ say what the programs do."""

import re
from pathlib import Path

import pytest
from harness import BUILD, SOURCE, run
from harness.views import need

DOCS = SOURCE / "docs"
PAGES = [SOURCE / "README.md", *sorted(DOCS.glob("*.md"))]
RUNNER = ["/usr/bin/python3", SOURCE / "tests/tools/run-examples"]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(SOURCE)))


def run_examples(page, **options):
    for name in ("COPYING", "examples", "tests"):
        Path(name).symlink_to(SOURCE / name)
    env = {"HOME": str(Path.cwd()), "PYTHONPATH": str(BUILD / "gdb-scripts")}
    return run([*RUNNER, page], env=env, **options)


@each([page for page in PAGES if re.search(r"^(\$|\(gdb\)) ", page.read_text(), re.M)])
def test_the_examples_print_what_the_page_shows(page):
    need(*re.findall(r"^\$ (?!\./)([\w+-]+) ", page.read_text(), re.M))
    run_examples(page)


@pytest.mark.parametrize("block, fault", [
    ("$ trview report nothing", "status 1"),
    ("$ echo at a.c:12\nat a.c:13", "did not print"),
    ("$ gdb -q\n(gdb) nonsense", "in GDB failed"),
    ("(gdb) bt", "Start GDB")])
def test_a_wrong_example_is_noticed(block, fault):
    Path("page.md").write_text(f"```\n{block}\n```\n")
    assert fault in run_examples("page.md", status=1).stderr


def test_the_reference_is_current():
    run(["make", "-s", "-C", BUILD, "reference", f"REFERENCE={Path.cwd()}/reference.md"])
    assert Path("reference.md").read_text() == (DOCS / "reference.md").read_text(), (
        "run `make reference`")


def options_by_command():
    sections = re.split(r"^## (.*)", (DOCS / "reference.md").read_text(), flags=re.M)[1:]
    return {name: {"--help", "--version", *re.findall(r"(?<=[` ])--?[\w-]+", text)}
            for name, text in zip(sections[::2], sections[1::2])}


@each(PAGES)
def test_each_command_takes_the_options_that_the_page_gives_it(page):
    known = options_by_command()
    known["trstub live"] |= known["trview replay"]
    known["trstub gdb"] |= {"-batch", "-ex"}
    commands = re.findall(r"(?:`|^|\$ )(trstub|trview) ([^`|\n]*)", page.read_text(), re.M)
    for program, rest in commands:
        words = re.sub(r"'.*?'| -- .*|  .*", "", rest).split()
        name = " ".join([program, *words[:1]])
        taken = known.get(name, known[program])
        assert {word for word in words if re.fullmatch(r"--?[a-zA-Z][\w-]*", word)} <= taken, rest


def anchors(page):
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", page.read_text(), re.M)}


@each(PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def test_the_index_has_every_page():
    listed = re.findall(r"\]\(([\w-]+\.md)\)", (DOCS / "README.md").read_text())
    assert {"README.md", *listed} == {page.name for page in DOCS.glob("*.md")}
