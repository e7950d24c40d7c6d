"""What a shell command does, read from its syntax tree. Nothing is run."""

import re
import shlex
import tomllib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from otel_gate.model.tools import FETCH, IDLE, SEARCH, UNKNOWN, WRITE, Effect

# The parser takes quadratic time on some broken input, and commands that only read are short.
LONGEST_COMMAND = 600
MOST_PARTS = 24

_BASH = Language(tree_sitter_bash.language())
_PROGRAMS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
_LISTS = {"reads": FETCH, "searches": SEARCH, "waits": IDLE, "writes": WRITE}
_EFFECTS = {name: effect for key, effect in _LISTS.items() for name in _PROGRAMS[key].split()}
_SUBCOMMANDS = _PROGRAMS["subcommands"]
_EFFECTS |= {
    f"{program} {name}": effect
    for program, lists in _SUBCOMMANDS.items()
    for key, effect in (("reads", SEARCH), ("writes", WRITE))
    for name in lists[key].split()
}
_OPERANDS = {name: [re.compile(each) for each in patterns] for name, patterns in _PROGRAMS["operands"].items()}
_RISKIEST_FIRST = (WRITE, UNKNOWN, IDLE, SEARCH, FETCH)
# Syntax that only joins, quotes or expands. Any other, such as an assignment or a function, may change what runs.
_INERT = frozenset(
    {
        *("program", "list", "pipeline", "subshell", "compound_statement", "redirected_statement", "negated_command"),
        *("for_statement", "do_group", "if_statement", "elif_clause", "else_clause", "comment", "command_name"),
        *("test_command", "unary_expression", "binary_expression", "test_operator", "file_descriptor"),
        *("word", "number", "string", "string_content", "raw_string", "concatenation", "simple_expansion"),
        *("variable_name", "special_variable_name", "command_substitution", "process_substitution"),
    }
)
_NOT_FILES = (b"/dev/null", b"/dev/stdout", b"/dev/stderr")


def effect_of_command(command: str) -> Effect:
    """The gravest effect of any part of the command."""
    return UNKNOWN if len(command) > LONGEST_COMMAND else _parsed_effect(command)


@lru_cache(maxsize=1024)
def _parsed_effect(command: str) -> Effect:
    if "<<" in command or sum(map(command.count, "|({`")) > MOST_PARTS:
        return UNKNOWN
    # A parser cannot be shared between threads. No name that matters here is outside ASCII.
    root = Parser(_BASH).parse(command.encode("ascii", "replace")).root_node
    effects = {UNKNOWN} if root.has_error else set(_effects(root))
    return next((effect for effect in _RISKIEST_FIRST if effect in effects), UNKNOWN)


def _effects(root: Node) -> Iterator[Effect]:
    nodes = [root]
    while nodes:
        node = nodes.pop()
        nodes += node.named_children
        if node.type == "command":
            yield _of_program(node)
        elif node.type == "file_redirect":
            yield _of_redirect(node)
        elif node.type not in _INERT or (node.type == "word" and b"`" in (node.text or b"")):
            yield UNKNOWN


def _of_redirect(node: Node) -> Effect:
    operator = next(child.type for child in node.children if not child.is_named)
    targets = node.children_by_field_name("destination")
    if len(targets) > 1:  # the grammar puts here any arguments that follow a redirect
        return UNKNOWN
    if not targets or operator.startswith("<") or targets[0].text in _NOT_FILES:
        return FETCH
    return FETCH if operator == ">&" and targets[0].type == "number" else WRITE


def _of_program(node: Node) -> Effect:
    name = _literal(node.child_by_field_name("name")) or ""
    name = name.removeprefix("/usr").removeprefix("/bin/") if name.startswith(("/usr/bin/", "/bin/")) else name
    arguments = node.children_by_field_name("argument")
    effect = _EFFECTS.get(f"{name} {_subcommand(name, arguments)}" if name in _SUBCOMMANDS else name, UNKNOWN)
    if effect is WRITE or not (name in _PROGRAMS["unsafe_options"] or name in _OPERANDS):
        return effect
    known = [literal for argument in arguments if (literal := _literal(argument)) is not None]
    return effect if len(known) == len(arguments) and _are_safe(name, known) else UNKNOWN


def _subcommand(name: str, arguments: list[Node]) -> str | None:
    words = map(_literal, arguments)
    skipped = _SUBCOMMANDS[name].get("options", {})
    for word in words:
        if word not in skipped:
            return word
        if skipped[word]:
            next(words, None)
    return None


def _are_safe(name: str, arguments: list[str]) -> bool:
    options = [argument.partition("=")[0] for argument in arguments if argument.startswith("-") and argument != "-"]
    operands = [argument for argument in arguments if not argument.startswith("-") or argument == "-"]
    unsafe = _PROGRAMS["unsafe_options"].get(name, "").split()
    if any(_is_option(given, option) for given in options for option in unsafe):
        return False
    return all(pattern.fullmatch(operand) for pattern, operand in zip(_OPERANDS.get(name, ()), operands, strict=False))


def _is_option(given: str, option: str) -> bool:
    if given.startswith("--"):  # a long option may be shortened
        return len(given) > 2 and option.startswith(given)
    return option[1] in given if len(option) == 2 else given == option


def _literal(node: Node | None) -> str | None:
    """A word without its quotes, or None when only running the command would tell."""
    text = (node.text or b"").decode() if node else ""
    if node is None or (node.type != "raw_string" and ("$" in text or "`" in text)):
        return None
    if node.type == "concatenation" and "{" in text:
        return None
    try:
        return "".join(shlex.split(text)) if "'" in text or '"' in text or "\\" in text else text
    except ValueError:
        return None
