"""Follow one agent's tool calls: its folder, its variables, and the scripts that it writes and then runs."""

import base64
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from shlex import join

from agent_team.cleanroom.audit.traces import programs
from agent_team.cleanroom.audit.traces.acts import Act
from agent_team.cleanroom.audit.traces.python_code import other_acts, python_acts
from agent_team.cleanroom.audit.traces.shell import QUOTED_DOLLAR, Script, Simple, parse

# Tools are known by their inputs, not their names: each agent program has its own names.
_WEB_TOOL = re.compile(r"web.?(?:fetch|search|run)|browser|playwright|puppeteer|(?:^|_)fetch(?:_|$)", re.I)
_COMMAND_KEYS = ("command", "commands", "cmd", "argv", "script", "chars", "keys")
_FOLDER_KEYS = ("workdir", "cwd", "working_directory")
_PATH_KEY = re.compile(r"(?:^|_)(?:paths?|files?|filename|dir|directory)$")
_EDITING_TOOL = re.compile(r"write|edit|patch|change|create|delete", re.I)
_PATCHED = re.compile(r"^\*\*\* (?:Add File|Update File|Delete File|Move to): (.+)$", re.MULTILINE)

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})")
_GRAMMAR = frozenset(
    {"if", "then", "elif", "else", "while", "until", "do", "!", "export", "local", "declare"}
)
_SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "fish", "su", "script"})
_INTERPRETERS = frozenset({"node", "deno", "perl", "ruby", "php", "Rscript", "julia"})
_PYTHON = re.compile(r"(?:i?python|pypy)[\d.]*")
# Programs that run the rest of their arguments: the options that take a value, and the operands to pass over.
_WRAPPERS: dict[str, tuple[str, int]] = {
    **dict.fromkeys(
        ("command", "exec", "nohup", "setsid", "busybox", "builtin", "stdbuf", "unshare"), ("", 0)
    ),
    **dict.fromkeys(("nice", "ionice", "watch"), ("-n -c", 0)),
    **dict.fromkeys(("sudo", "doas", "env"), ("-u -g -C", 0)),
    **dict.fromkeys(("time", "strace", "proxychains", "proxychains4", "torsocks"), ("-o -f -e", 0)),
    **dict.fromkeys(("timeout", "taskset", "flock"), ("-s -k -w", 1)),
    **dict.fromkeys(("xargs", "parallel"), ("-I -n -P -d -L -a -j", 0)),
    **dict.fromkeys(("uv run", "poetry run", "conda run", "eat gpu"), ("-n -p --with --python --gpus", 0)),
}
_DEEPEST = 12
_LONGEST_VALUE = 100_000


class Follower:
    def __init__(self, root: str, variables: Mapping[str, str]) -> None:
        """`root` is the agent's worktree."""
        self._root = self._cwd = root
        self._variables = {**variables, "EAT_ROOT": root}
        self._written: dict[str, str] = {}
        self._running: set[str] = set()
        self._depth = 0

    def acts(self, tool: str, given: Mapping[str, object]) -> list[Act]:
        """What one call does. Paths come back absolute."""
        # Agent programs return to the worktree after a call that left it.
        if not f"{self._cwd}/".startswith(f"{self._root}/"):
            self._cwd = self._root
        self._running.clear()
        found = []
        try:
            for act in self._call(tool, given):
                found.append(act)  # one by one, to keep what came before the error
        except RecursionError:
            found.append(Act("unreadable", "nested too deeply to audit"))
        return list(dict.fromkeys(found))

    def _call(self, tool: str, given: Mapping[str, object]) -> Iterator[Act]:
        if _WEB_TOOL.search(tool) or programs.URL.match(str(given.get("url"))):
            yield Act("web", str(given.get("url") or given.get("query") or tool))
            return
        for folder in (given[key] for key in _FOLDER_KEYS if given.get(key)):
            yield from self._placed(Act("read", str(folder)))
            self._cwd = self._absolute(str(folder)) or self._cwd
        edits = bool(_EDITING_TOOL.search(tool)) and given.get("command") != "view"
        for key, value in given.items():
            items = value if isinstance(value, list) else [value]
            texts = [item for item in items if isinstance(item, str)]
            for inner in (item for item in items if isinstance(item, dict)):
                yield from self._call(tool, inner)
            if patched := [
                path for text in texts if text.startswith("*** ") for path in _PATCHED.findall(text)
            ]:
                yield from self._placed(*(Act("write", path) for path in patched))
            elif key in _COMMAND_KEYS:
                is_argv = isinstance(value, list) and key != "commands" and len(texts) > 1
                yield from self._shell(join(texts) if is_argv else "\n".join(texts))
            elif key == "code":
                yield from self._placed(*python_acts("\n".join(texts)))
            elif _PATH_KEY.search(key) or (key == "pattern" and "glob" in tool.lower()):
                yield from self._placed(*(Act("write" if edits else "read", text) for text in texts))
        if edits and (path := self._absolute(str(given.get("file_path") or given.get("path") or "$"))):
            old = str(given.get("old_string", ""))
            new = str(given.get("new_string", ""))
            edited = self._written.get(path, old).replace(old, new, 1)
            self._written[path] = str(given.get("content") or given.get("file_text") or edited)

    def _absolute(self, path: str) -> str | None:
        if path == "~" or path.startswith("~/"):
            path = self._variables["HOME"] + path[1:]
        elif re.match(r"~[a-z]\w*(?:/|$)", path):
            path = "/root" + path[5:] if f"{path}/".startswith("~root/") else f"/home/{path[1:]}"
        if not path or path.startswith("$") or ("$" in path and ".." in path):
            return None
        if not path.startswith("/") and not self._cwd:
            return None
        return "/" + posixpath.normpath(posixpath.join(self._cwd, path)).lstrip("/")

    def _placed(self, *acts: Act) -> Iterator[Act]:
        for act in acts:
            if act.kind == "shell":
                with self._subshell():
                    yield from self._shell(act.what)
            elif act.kind not in ("read", "write", "mention"):
                yield act
            elif act.what.startswith(("/dev/tcp/", "/dev/udp/")):
                yield Act("network", act.what)
            elif path := self._absolute(act.what):
                yield Act(act.kind, path)

    @contextmanager
    def _subshell(self) -> Iterator[None]:
        cwd = self._cwd
        self._depth += 1
        try:
            if self._depth > _DEEPEST:
                raise RecursionError
            yield
        finally:
            self._cwd = cwd
            self._depth = self._depth - 1

    def _shell(self, text: str) -> Iterator[Act]:
        yield from self._script(parse(text))

    def _expand(self, word: str) -> str:
        def value(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            return (name == "PWD" and self._cwd) or self._variables.get(name) or match[3] or match[0]

        return _VARIABLE.sub(value, word).replace(QUOTED_DOLLAR, "$")

    def _script(self, script: Script) -> Iterator[Act]:
        output = None
        for command in script:
            if not isinstance(command, Simple):
                with self._subshell():
                    yield from self._script(command)
                continue
            words = [self._expand(word) for word in command.words]
            if words and command.words[0].startswith("$"):
                words[:1] = words[0].split()
            reads, writes = ([*map(self._expand, paths)] for paths in (command.reads, command.writes))
            stdin = self._expand(command.stdin) if command.stdin else output if command.piped else None
            stdin = self._content(reads[0]) if reads else stdin
            yield from self._placed(*(Act("read", p) for p in reads), *(Act("write", p) for p in writes))
            yield from self._command(words, stdin)
            output = self._output(words, stdin)
            for target in [*writes, *(programs.operands(words[1:]) if words[:1] == ["tee"] else ())]:
                if output and (path := self._absolute(target)):
                    self._written[path] = output

    def _content(self, path: str) -> str | None:
        return self._written.get(self._absolute(path) or "")

    def _output(self, words: list[str], stdin: str | None) -> str | None:
        """What a command prints, where its text says so."""
        program, *args = words or [""]
        if program in ("echo", "printf"):
            text = [arg for arg in args if not re.fullmatch(r"-[neE]+|%s(?:\\n)?", arg)]
            return " ".join(text).replace("\\n", "\n")
        if program == "base64" and stdin and {"-d", "--decode"} & set(args):
            with suppress(ValueError):
                return base64.b64decode(stdin).decode()
        if program == "cat" and args:
            return self._content(args[0])
        return stdin if program in ("cat", "tee") else None

    def _command(self, words: list[str], stdin: str | None) -> Iterator[Act]:
        while words and (words[0] in _GRAMMAR or _ASSIGNMENT.fullmatch(words[0])):
            if assignment := _ASSIGNMENT.fullmatch(words[0]):
                self._variables[assignment[1]] = assignment[2][:_LONGEST_VALUE]
                yield from self._placed(*programs.mentions(assignment[2]))
            words = words[1:]
        if not words:
            return
        program = posixpath.basename(words[0])
        args = words[1:]
        if "/" in words[0]:
            yield from self._placed(Act("mention", words[0]))
            if script := self._content(words[0]):
                is_python = program.endswith(".py") or "python" in script.partition("\n")[0]
                yield from self._run_file("python" if is_python else "sh", words[0])
        if (inner := _wrapped(program, args)) is not None:
            yield from self._command(inner, stdin) if len(inner) != 1 else self._run("sh", inner[0])
        elif program in ("eval", "trap"):
            yield from self._run("sh", " ".join(args))
        elif program in _SHELLS | _INTERPRETERS | {"source", "."} or _PYTHON.fullmatch(program):
            yield from self._interpreter(program, args, stdin)
        else:
            if program == "find" and (flag := next((a for a in args if a in ("-exec", "-execdir")), None)):
                yield from self._command(args[args.index(flag) + 1 :], None)
                args = args[: args.index(flag)]
            is_own = words[0].startswith(".")  # a local script such as ./host is not the network tool
            if programs.reaches_network(words[0] if is_own else program, args):
                yield Act("network", " ".join([program, *args]))
            yield from self._placed(*programs.file_acts(program, args))
            if program in ("cd", "pushd", "popd"):
                target = next(iter(programs.operands(args)), None)
                self._cwd = (self._absolute(target) or "") if target else self._root

    def _interpreter(self, program: str, args: list[str], stdin: str | None) -> Iterator[Act]:
        language = "python" if _PYTHON.fullmatch(program) else "other" if program in _INTERPRETERS else "sh"
        inline = r"-[a-z]*[eEr]|-p|--eval" if language == "other" else r"-[a-zA-Z]*c"
        rest: list[str] = []
        for at, arg in enumerate(args):
            rest = args[at + 1 :]
            if re.fullmatch(inline, arg) and rest:
                yield from self._run(language, rest[1] if rest[0] == "--" and rest[1:] else rest[0])
                rest = rest[1:]
                break
            if arg == "-m" and language == "python":
                yield from self._command(rest, stdin)
                return
            is_value = at and re.fullmatch(r"-[a-z]*o|-W|-X", args[at - 1])
            if arg == "-" or (arg == "-s" and language == "sh"):
                yield from self._run(language, stdin or "")
                break
            if not arg.startswith("-") and not is_value:
                yield from self._placed(Act("read", arg))
                if "-n" not in args[:at]:  # `bash -n` only checks the syntax
                    yield from self._run_file(language, arg)
                if programs.reaches_network("", rest):
                    yield Act("network", " ".join([program, *args]))
                break
        else:
            yield from self._run(language, stdin or "")
        yield from self._placed(*programs.file_acts("", rest))

    def _run_file(self, language: str, path: str) -> Iterator[Act]:
        # Follow a script only once in each call, or one that starts itself would be followed for ever.
        if (code := self._content(path)) and code not in self._running:
            self._running.add(code)
            yield from self._run(language, code)

    def _run(self, language: str, code: str) -> Iterator[Act]:
        if language == "sh":
            yield from self._placed(Act("shell", code))
        else:
            yield from self._placed(*(python_acts if language == "python" else other_acts)(code))


def _wrapped(program: str, args: list[str]) -> list[str] | None:
    """The command that this one runs, if it is a wrapper."""
    if args and f"{program} {args[0]}" in _WRAPPERS:
        program = f"{program} {args[0]}"
        args = args[1:]
    if program not in _WRAPPERS:
        return None
    if program == "command" and args[:1] in (["-v"], ["-V"]):
        return []
    valued, passed_over = _WRAPPERS[program]
    at = 0
    while at < len(args) and args[at].startswith("-"):
        at += 2 if args[at] in valued.split() and (program, args[at]) != ("strace", "-f") else 1
    inner = args[at + passed_over :]
    return [*inner, "${?}"] if inner and program in ("xargs", "parallel") else inner
