"""Splitting a diff: never inside a function, and with what needs each other together."""

import random

import pytest

from agent_team.ship.split.needs import group_changes
from agent_team.ship.split.pieces import Piece, split_text


def changes_of(path, old, new):
    """Each change as the sorted names that its pieces define, and the numbers that it needs."""
    segments = split_text(path, old, new)
    assert "".join(s if isinstance(s, str) else s.old for s in segments) == old
    assert "".join(s if isinstance(s, str) else s.new for s in segments) == new
    changes = group_changes([s for s in segments if isinstance(s, Piece)])
    return [
        (" ".join(sorted({(p.new_names or p.old_names or ("-",))[0] for p in c.pieces})), *sorted(c.needs))
        for c in changes
    ]


def function(name, *lines):
    return f"\n\ndef {name}(x):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_two_edits_far_apart_in_one_function_are_one_change(line_end):
    middle = [f"x += {n}" for n in range(30)]
    old = function("f", *middle, "return x") + function("g", "return 1")
    new = function("f", "assert x > 0", *middle, "return fast(x)") + function("g", "return 2")
    assert changes_of("a.py", old.replace("\n", line_end), new.replace("\n", line_end)) == [("f",), ("g",)]


def test_a_new_helper_and_its_import_go_with_their_user_and_a_dead_one_stands_alone():
    old = '"""Doc."""\n' + function("f", "return x")
    new = '"""Doc."""\nimport re\nimport time\n' + function("is_plain", "return re.match('a', x)")
    new += function("dead", "return time.time(), is_plain(x)") + function("f", "return is_plain(x) or x")
    assert changes_of("a.py", old, new) == [("dead is_plain re time",), ("f is_plain re",)]


def test_an_edited_function_is_needed_by_a_change_that_calls_it():
    old = function("f", "check(x)", "return slow(x)") + function("check", "pass")
    new = function("f", "check(x)", "return fast(x)") + function("check", "assert x")
    assert changes_of("a.py", old, new) == [("check",), ("f", 1)]


@pytest.mark.parametrize(("edit", "needs"), [("return 1  # a comment", ()), ("return '# a comment'", (1,))])
def test_a_method_that_only_got_a_comment_is_needed_by_nobody(edit, needs):
    old = "class C:\n\n    def m(self):\n        return 1\n" + function("f", "x.m()", "return x + 1")
    new = old.replace("return 1", edit).replace("+ 1", "+ 2")
    assert changes_of("a.py", old, new) == [("m",), ("f", *needs)]


def test_a_caller_that_was_fitted_to_a_new_signature_stays_with_it():
    old = function("f", "return x") + function("rarely", "return f(x)")
    new = function("f", "return x").replace("(x)", "(x, y)") + function("rarely", "return f(x, 1)")
    assert changes_of("a.py", old, new) == [("f rarely",)]


def test_the_method_that_clears_a_new_cache_stays_with_the_one_that_fills_it():
    def table(init, get, put, show):
        methods = {"__init__": init, "get": get, "put": put, "show": show}
        return "class Table:\n" + "".join(f"\n    def {n}(self):\n        {b}\n" for n, b in methods.items())

    old = table("pass", "return work()", "pass", "print(1)")
    new = table("self.memo = {}", "return self.memo[1]", "self.memo.clear()", "print(2)")
    assert changes_of("a.py", old, new) == [("__init__ get put",), ("show",)]


def test_a_moved_function_is_one_change():
    f, g, h = (function(name, "return x") for name in "fgh")
    assert len(changes_of("a.py", f + g + h, g + h + f)) == 1


C = """#ifndef K_H
#define K_H
#include <stdio.h>
@include
namespace fast {
@helper
__global__ void __launch_bounds__(256) scale(float *x)
{
    @first
    puts("}");  // {

    @second
}

int other(void) { return @other; }
}
#endif
"""
RUST = """use std::fmt;

impl<'a> Text<'a> {
@helper
    #[inline(always)]
    pub(crate) fn scale<T>(&self) -> char {
        @first
        let c = '}';

        @second
    }

    fn other(&self) -> u8 { @other }
}
"""
GO = """package k

import "fmt"
@helper
func (t *Text) scale(x int) {
\t@first
\tfmt.Println(`}`)

\t@second
}

func other() int { return @other }
"""
JS = """const limit = 5
@helper
export default function scale(x) {
  @first
  const pattern = /}/;

  @second
}

const other = (x) => { return @other };
"""


@pytest.mark.parametrize(
    ("path", "template", "helper"),
    [
        ("k.cuh", C, "static inline int plain(int x) { return x; }"),
        ("k.rs", RUST, "    fn plain(x: u8) -> u8 { x }"),
        ("k.go", GO, "\nfunc plain(x int) int { return x }"),
        ("k.js", JS, "\nfunction plain(x) { return x }"),
    ],
)
def test_languages_with_braces_are_cut_between_functions(path, template, helper):
    def filled(**values):
        text = template.replace("@include\n", "")
        for name, value in values.items():
            text = text.replace(f"@{name}", value)
        return text

    old = filled(helper="", first="a();", second="b();", other="1")
    new = filled(helper=helper + "\n", first="plain(1);", second="c();", other="2")
    assert changes_of(path, old, new) == [("plain scale",), ("other",)]


@pytest.mark.parametrize("path", ["k.f90", "Makefile", "broken.py", "unbalanced.c"])
def test_a_file_that_cannot_be_cut_safely_is_one_change(path):
    old = "f( {\n" + "a\n\n" * 20 + "b\n"
    assert len(changes_of(path, old, "new\n" + old + "more\n")) == 1


def test_plain_text_is_cut_by_hunk():
    assert len(changes_of("a.txt", "1\nsame\n2\n3", "9\nsame\n8\n7")) == 2


def test_any_choice_of_changes_gives_python_that_compiles():
    rng = random.Random(3)

    def module():
        names = rng.sample("abcdefgh", rng.randint(2, 6))
        return "".join(function(name, f"return {rng.randint(1, 2)}") for name in sorted(names))[
            2 : rng.choice([None, -1])
        ]

    for _ in range(100):
        segments = split_text("a.py", module(), module())
        changes = group_changes([s for s in segments if isinstance(s, Piece)])
        chosen = {piece for change in changes if rng.random() < 0.5 for piece in change.pieces}
        text = "".join(s if isinstance(s, str) else s.new if s in chosen else s.old for s in segments)
        compile(text, "a.py", "exec")


def test_a_macro_under_a_condition_goes_with_its_user():
    old = "int f(int x) { return x; }\n"
    new = "#if defined(A)\n#define FAST 1\n#else\n#define FAST 0\n#endif\nint f(int x) { return FAST; }\n"
    assert changes_of("a.c", old, new) == [("FAST f",)]
