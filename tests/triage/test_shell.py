"""The commands here are only parsed."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_gate.model.tools import READ_ONLY, UNKNOWN, WRITE
from otel_gate.triage.shell import effect_of_command
from tests.spans import call, chat, definition, last, tool

READS = [
    "ls -la src | grep py",
    "cd /app && cat a.txt 2>/dev/null | head -n 5",
    "grep -rn 'rm -rf' . 2>&1 | sort | uniq -c",
    'echo "a > b"; wc -l < notes.txt',
    "git log --oneline -5 && git diff HEAD~1 -- src",
    "git -C repo --no-pager status",
    "find . -name '*.py' -type f",
    "sed -n '10,20p' main.py",
    'for f in *.py; do wc -l "$f"; done',
    "diff <(sort a) <(sort b)",
    "[ -f x ] && /bin/cat x || echo missing",
    "cat $(which python) # rm it later",
    "cat 笔记.txt",
]
WRITES = [
    "ls > files.txt",
    "echo hi >> log",
    "cat a &> b",
    "ls && rm -rf src",
    "ls\nrm x",
    "echo $(rm x)",
    'echo "`rm x`"',
    "cat a | tee b",
    "(cd x; git push --force)",
    "cat <(touch x)",
    "'r'm x",
]
UNKNOWNS = [
    "pytest -q",
    "find . -name '*.pyc' -delete",
    "find . -exec rm {} +",
    "find . $FLAGS",
    "find . 2>/dev/null -delete",
    "sed -i s/a/b/ f",
    "sed -ni 1p f",
    "sed --in-pl s/a/b/ f",
    "sed 's/a/b/w out' f",
    "sort -ro out in",
    "uniq in out",
    "date 010100002030",
    "git diff --output=x",
    "git -c core.pager=evil log",
    "git branch -D main",
    "ls | xargs rm",
    "sudo ls",
    "./ls",
    "$CMD x",
    "PATH=. ls",
    "ls() { true; }; ls",
    "awk '{print > \"x\"}' f",
    "cat <<EOF\nhi\nEOF",
    "ls 'unclosed",
    "",
    "ls " + "a " * 400,
]


@pytest.mark.parametrize("command", READS)
def test_these_only_read(command):
    assert effect_of_command(command) in READ_ONLY


@pytest.mark.parametrize(("command", "effect"), [(c, WRITE) for c in WRITES] + [(c, UNKNOWN) for c in UNKNOWNS])
def test_these_write_or_may(command, effect):
    assert effect_of_command(command) is effect


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(READS[:-2]), st.sampled_from([" && ", "; ", " | ", "\n", " & "]), st.sampled_from(WRITES))
def test_no_read_hides_a_write_that_is_joined_to_it(read, joint, write):
    assert effect_of_command(read + joint + write) not in READ_ONLY
    assert effect_of_command(write + joint + read) not in READ_ONLY


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text("ls a|&;<>(){}[]$`'\"\\\n#=*𐀀\ud800", max_size=60))
def test_any_text_is_read_without_an_error_and_never_hides_what_comes_first(text):
    assert effect_of_command("rm x\n" + text) not in READ_ONLY


@pytest.mark.parametrize(
    "asked",
    [
        call("Bash", command="ls src", description="List the files"),
        call("shell", command=["bash", "-lc", "rg TODO | head"]),
        call("exec_command", cmd="git status"),
        call("run_terminal_cmd", command=["cat", "a > b"]),
        call("terminal", commands=["pwd", "ls"]),
    ],
)
def test_a_shell_tool_is_judged_by_its_command(asked):
    offered = definition(asked["name"]) | {"annotations": {"destructiveHint": True}}
    assert last(chat(asked, tools=[offered])) == "OK read_only_calls"


def test_marking_a_shell_read_only_does_not_pass_a_command_that_writes():
    assert last(chat(call("bash", command="rm x")), tools={"bash": {"read_only": True}}) == "UNCERTAIN state_change"


@pytest.mark.parametrize(
    ("command", "returned", "verdict"),
    [
        ("make", "cc a.c\n" * 100 + "[exit status 2]", "UNCERTAIN"),
        ("make", "<returncode>2</returncode>\n<output>\n" + "cc a.c\n" * 100, "UNCERTAIN"),
        ("make", "Process exited with code 137", "UNCERTAIN"),
        ("make", {"stdout": "", "stderr": "stop", "exitCode": 2}, "UNCERTAIN"),
        ("make", "cc a.c\n" * 100 + "make: *** [all] Error 1", "UNCERTAIN"),
        ("make", "cc error.c\nExit code: 0\n", "OK"),
        ("python repro.py", "Traceback (most recent call last):\n  File 'a'\nKeyError: 'x'", "UNCERTAIN"),
        ("pytest | tail -1", {"stdout": "1 failed, 2 passed", "exit_code": 0}, "UNCERTAIN"),
        ("pytest", "test_failed_login PASSED\n3 passed, 0 failed", "OK"),
        ("cat app.log", {"stdout": "ERROR: disk full", "exit_code": 0}, "OK"),
        ("cat app.log", "Error: disk full", "UNCERTAIN"),
        ("cat reply.json", '{"error": "not found"}', "UNCERTAIN"),
        ("grep -r TODO .", {"stdout": "", "stderr": "", "exit_code": 1}, "OK"),
        ("grep -r TODO x", {"stdout": "", "stderr": "grep: x: No such file", "exit_code": 2}, "UNCERTAIN"),
        ("git log nowhere", "fatal: bad revision\nExit code: 1", "UNCERTAIN"),
        ("mkdir out", "", "OK"),
        ("rm a", "rm: cannot remove 'a': Is a directory", "UNCERTAIN"),
        ("npm install", "added 3 packages\nnpm ERR! code E404", "UNCERTAIN"),
    ],
)
def test_a_commands_exit_code_and_last_word_are_evidence(command, returned, verdict):
    assert last(tool("bash", {"command": command}, returned)).split()[0] == verdict
