"""What `make install` puts on a machine, and that it works from there."""

import re

import pytest
from harness import BUILD, SOURCE, run
from harness.views import need

PREFIX = "/opt/some where"


def make(*arguments):
    return run(["make", "-s", "-C", BUILD, *arguments])


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    stage = tmp_path_factory.mktemp("stage")
    make("install", f"DESTDIR={stage}", f"prefix={PREFIX}")
    return stage / PREFIX.lstrip("/")


def helps(program):
    """The help of the program and of each command, by the words that ask for it."""
    first = run([program, "--help"]).stdout
    commands = re.findall(r"^  ([a-z-]+)", first.split("Commands:\n")[1].split("\n\n")[0], re.M)
    assert len(commands) >= 3
    return {"": first, **{name: run([program, name, "--help"]).stdout for name in commands}}


def options_in(text):
    return set(re.findall(r"^  (?:-\w, )?(--[a-z][a-z-]*)", text, re.M))


def complete(installed, *words):
    script = ('. "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _trstub; '
              'printf "%s\\n" "${COMPREPLY[@]}"')
    path = installed / "share/bash-completion/completions" / words[0]
    return set(run(["bash", "-c", script, "-", path, *words]).stdout.split())


def test_uninstall_removes_all_that_install_added(tmp_path):
    make("install", f"DESTDIR={tmp_path}", "prefix=/usr")
    assert {"usr/bin/trstub", "usr/bin/trview", "usr/lib/trstub/trstub.abi3.so",
            "usr/share/man/man1/trview.1"} <= set(files_under(tmp_path))
    make("uninstall", f"DESTDIR={tmp_path}", "prefix=/usr")
    assert files_under(tmp_path) == []


def test_the_installed_copy_debugs_a_core_with_its_own_scripts(installed, build):
    program = build("orders.c", text=(SOURCE / "examples/orders.c").read_text())
    trstub = installed / "bin/trstub"
    run([trstub, "run", "-o", "core", "--", program], status=None)
    said = run([trstub, "gdb", "-batch", "-ex", "trstub history", "-ex",
                "python import trstub; print(trstub.__file__)", "--core", "core"]).stdout
    assert "refuse" in said and str(installed) in said


@pytest.mark.parametrize("program", ["trstub", "trview"])
def test_the_man_page_has_every_command_and_option(installed, program):
    page = (installed / f"share/man/man1/{program}.1").read_text().replace("\\-", "-")
    sections = page.split(f'.SH "{program.upper()} ')
    for (command, text), section in zip(helps(program).items(), sections, strict=True):
        assert section.startswith(command.upper())
        listed = set(re.findall(r"^\.B \\&(?:-\w, )?(--[a-z][a-z-]*)", section, re.M))
        assert listed == options_in(text)


@pytest.mark.parametrize("program", ["trstub", "trview"])
def test_completion_offers_every_command_and_option(installed, program):
    texts = helps(program)
    assert complete(installed, program, "") == set(texts) - {""}
    for command, text in texts.items():
        words = [program, *command.split(), "--"]
        assert complete(installed, *words) == options_in(text) | {"--help"}


def test_the_package_holds_the_programs_and_names_their_libraries():
    need("dpkg-shlibdeps")
    make("deb")
    package, = BUILD.glob("trstub_*_amd64.deb")
    assert "./usr/bin/trview" in run(["dpkg-deb", "-c", package]).stdout
    depends = run(["dpkg-deb", "-f", package, "Depends"]).stdout
    assert re.search("libipt.*libpcre2.*libzydis", depends)
