"""Verdicts on shell commands. Only the gate sees those in the table: none is run."""

import shutil
import subprocess
from pathlib import Path

import pytest

from andy_tools import BuiltinTools, Permissions, ToolExecutor, ToolRegistry
from tests.support.needs import need

RULES = {
    "allow": [
        "run_shell(echo *)",
        "run_shell(git *)",
        "run_shell(make test)",
        "run_shell(env *)",
        "write_file(out/**)",
    ],
    "ask": ["run_shell(git commit *)"],
    "deny": ["run_shell(touch *)", "run_shell(git push)"],
}
SETUPS = {
    "trusted": {"trusted": True},
    "untrusted": {},
    "rules": RULES,
    "secrets": {"trusted": True, "deny": ["read_file(secrets/**)"]},
    "allowed but secrets": {
        "allow": ["run_shell(cat *)", "run_shell(grep *)", "run_shell(cp *)", "run_shell(git *)"],
        "deny": ["read_file(secrets/**)", "write_file(a.txt)"],
    },
    "all but touch": {"allow": ["run_shell"], "deny": ["run_shell(touch *)"]},
    "all": {"allow": ["run_shell"]},
    "off": {"allow": ["run_shell"], "processes": False},
}
VERDICTS = {
    ("trusted", "allow"): [
        "ls",
        "ls -la src",
        "pwd",
        "cat a.txt",
        "cat ./src/../a.txt",
        "cat 'a.txt' \"a.txt\"",
        "head -5 a.txt",
        "tail -n 20 a.txt",
        "wc -l a*.txt",
        "grep -n foo a.txt | head",
        "grep -rn '/api/' src",
        "grep 'a|b' a.txt",
        'grep "end$" a.txt',
        "rg -i --glob '*.py' foo",
        "cat a.txt | sort -u | uniq -c | cut -d, -f1",
        "find . -name '*.py' -type f",
        "git status --short",
        "git log --oneline -5",
        "git diff HEAD~1 -- src",
        "ls && pwd; echo done",
        "ls 2>/dev/null || echo none",
        "cat a.txt 2>&1 | tr a b",
        "wc -l < a.txt",
        "cd src && ls",
        "(ls)",
        "ls # a comment; rm x",
        "ls\npwd",
        "echo 'touch x; $(id)'",
        "du -sh src",
        "grep -R x src",
        "git -C src diff stash@{0} -- .",
        "git branch --list 'a*'",
        'grep "a$|b" .g*',
        "sed -nE -e '/[[:space:]]+x/{s|a/|b|g;p}' -e 3q a.txt",
    ],
    ("trusted", "ask"): [
        "rm a.txt",
        "python x.py",
        "./ls",
        "ls; rm a.txt",
        "ls && rm a.txt",
        "ls || rm a.txt",
        "ls & rm a.txt",
        "ls\nrm a.txt",
        "echo a\n\\rm a.txt",
        "ls\r\nrm a.txt",
        "l\\\ns",
        "cat a.txt | sh",
        "cat a.txt | tee b",
        "echo a > b.txt",
        "echo a >> b.txt",
        "echo a &> b.txt",
        "> b.txt echo a",
        "echo a >& b.txt",
        "echo a > /dev/null b",
        "(ls) > b.txt",
        "cat ../outside/marker.txt",
        "cat /etc/hostname",
        "cat ~/x",
        "cat link.txt",
        "cat l*.txt",
        "cat .*/outside/marker.txt",
        "cat < ../outside/marker.txt",
        "ls ..",
        "cat {a,../outside/marker}.txt",
        "cat $HOME/x",
        'cat "$HOME/x"',
        "echo $(rm x)",
        "echo `rm x`",
        'echo "`rm x`"',
        "echo ${x:-`rm x`}",
        "echo $((1+1))",
        "cat <(rm x)",
        "cat <<E\n`rm x`\nE",
        "cat <<< x",
        "cat $'\\x2e\\x2e/x'",
        "sort -o b.txt a.txt",
        "sort --out=b.txt a.txt",
        "uniq a.txt b.txt",
        "grep -f ../outside/marker.txt a.txt",
        "grep --file=a.txt a.txt",
        "grep -e x ../outside/marker.txt",
        "grep -R x .",
        "rg --pre ./x foo",
        "rg --files ..",
        "find . -delete",
        "find . -exec rm {} \\;",
        "find -L .",
        "find .. -name x",
        "tail -f a.txt",
        "git -c core.pager=x log",
        "git diff --output=x",
        "git branch new",
        "git push",
        "cd .. && ls",
        "cd && ls",
        "cd - && ls",
        "cd /tmp; ls",
        "PATH=. ls",
        "export A=1; ls",
        "A=1; ls",
        "for f in *; do cat $f; done",
        "if true; then ls; fi",
        "f() { rm x; }; f",
        "{ ls; }",
        "ls 'unclosed",
        "xargs cat",
        "env ls",
        "l? a.txt",
        "# nothing",
        "ls " + "x" * 20_000,
        "(" * 3000 + "rm x" + ")" * 3000,
    ],
    ("untrusted", "ask"): ["ls", "cat a.txt", "git status", "echo hi"],
    ("rules", "allow"): [
        "echo",
        "echo a b",
        "echo a && git status",
        "make test",
        "git add *.txt",
        "echo touch",
        "echo a > out/x",
        "echo 'a && touch x'",
        "cd src && make test",
        "git log 2>&1",
    ],
    ("rules", "ask"): [
        "echo a && rm x",
        "echo a | sh",
        "make test extra",
        "make",
        "echoes",
        "git commit -m x",
        "git -C . push",
        "git $X",
        "A=1 git status",
        "echo a > x",
        "echo a > out/../x",
        "echo a > out/.git/config",
        "env rm x",
        "echo $(date)",
        "cd /tmp && make test",
        "$(echo touch) x",
    ],
    ("rules", "deny"): [
        "echo a && touch marker",
        "echo a; touch marker",
        "echo a | touch marker",
        "echo $(touch marker)",
        "touch",
        "/usr/bin/touch x",
        "\\touch x",
        "'touch' x",
        't"ou"ch x',
        "A=1 touch x",
        "env A=1 touch x",
        "sudo -u me touch x",
        "sh -c 'echo a; touch x'",
        "eval touch x",
        "echo x | xargs touch",
        "find . -exec touch {} +",
        "(touch x) &",
        "for i in 1; do touch x; done",
        "git push --force",
    ],
    ("secrets", "allow"): ["cat a.txt", "grep x a.txt", "git status -sb", "git branch -v"],
    ("secrets", "ask"): [
        *("grep -r x .", "rg x", "git show", "git rev-parse HEAD:secrets/key", "tree"),
        *("diff -N . src", "git grep x", "git stash show -p", "git -C src log", "egrep -r x"),
    ],
    ("secrets", "deny"): [
        "cat secrets/key",
        "cat s*/k*",
        "sed -n 1p secrets/key",
        "cd secrets && cat k*",
        "cat < secrets/key",
        "cd secrets && cat key",
        "cp secrets/key x",
        "dd if=secrets/key",
    ],
    ("allowed but secrets", "allow"): ["cat a.txt", "cp src/app.py b", "git add src"],
    ("allowed but secrets", "ask"): [
        "cat ./.*/../s*/key",
        "grep -r x .",
        "cp src/app.py a.txt",
        "grep -R x .",
        "git status --verbose",
        "git --no-pager show",
    ],
    ("all but touch", "allow"): ["rm x", "make && ls > x"],
    ("all but touch", "ask"): ["$X marker", "echo x | sh", "t?uch x"],
    ("all but touch", "deny"): ["ls; touch x"],
    ("all", "allow"): ["for i in 1 2; do echo $i; done"],
    ("off", "deny"): ["ls"],
}


class Started(BaseException):
    """Stops an allowed call before it runs."""


async def stop(_):
    raise Started


@pytest.fixture
def judge(folder, tmp_path):
    for name in ("a.txt", "src/app.py", "secrets/key", ".git/HEAD"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("x")
    (folder / "link.txt").symlink_to("../outside/marker.txt")

    async def judge(permissions, command):
        asked = []

        async def prompt(request):
            asked.append(request)
            return "deny"

        registry = ToolRegistry(BuiltinTools(["run_shell"]).tools)
        executor = ToolExecutor(
            registry,
            permissions=Permissions(**permissions),
            prompt=prompt,
            working_directory=folder,
            data_directory=tmp_path / "data",
        )
        try:
            await executor.execute("run_shell", {"command": command}, on_start=stop)
        except Started:
            return "allow", None
        return ("ask", asked[0]) if asked else ("deny", None)

    return judge


@pytest.mark.parametrize(
    "setup, verdict, command",
    [(*key, command) for key, commands in VERDICTS.items() for command in commands],
    ids=lambda value: value[:40],
)
async def test_verdict(judge, setup, verdict, command):
    assert (await judge(SETUPS[setup], command))[0] == verdict


@pytest.mark.parametrize(
    "command, rules",
    [
        ("make test", ("run_shell(make test)",)),
        ("make 'a b' && ls | npm test", ("run_shell(make 'a b')", "run_shell(npm test)")),
        ("make '*'", ("run_shell(make '[*]')",)),
        ("rm *.txt", ()),
        ("sh -c 'make'", ()),
        ("make $X", ()),
        ("make > log", ()),
        ("cd src && make", ()),
    ],
)
async def test_always_is_offered_only_where_an_honest_rule_exists(judge, command, rules):
    assert (await judge({"trusted": True}, command))[1].always_rules == rules
    if rules:
        assert (await judge({"trusted": True, "allow": rules}, command))[0] == "allow"
        assert (await judge({"trusted": True, "allow": rules}, "make other"))[0] == "ask"


def listed(name, folder):
    text = Path(__file__).with_name(name).read_text()
    return text.replace("{folder}", str(folder)).splitlines()


async def test_under_one_everyday_reading_command_in_ten_asks(judge, folder):
    (folder / "link.txt").unlink()
    commands = listed("everyday_commands.txt", folder)
    asked = [c for c in commands if (await judge({"trusted": True}, c))[0] != "allow"]
    print(f"{len(asked)} of {len(commands)} ask:", *asked, sep="\n")
    assert len(asked) < len(commands) / 10


async def test_every_look_alike_that_writes_runs_or_leaves_the_folder_asks(judge, folder):
    for name in ("nested/.git/HEAD", "bare/HEAD", "bare/in/x", "named/1p", "named/w x", "deep/x"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")
    (folder / "out").symlink_to("../outside")
    (folder / "deep/up").symlink_to("..")
    (folder / "named/0").symlink_to("../../outside/marker.txt")
    commands = listed("look_alike_commands.txt", folder)
    assert [c for c in commands if (await judge({"trusted": True}, c))[0] != "ask"] == []


async def test_no_listed_command_prints_a_denied_file_unasked(builtins, folder):
    """These do run, in a real repository, with each short option that the program might have."""
    need(shutil.which("git"), "git")
    (folder / "secrets").mkdir()
    (folder / "a.txt").write_text("plain\n")
    (folder / "secrets/key").write_text("hunter2 committed\n")
    commit = "git -c user.name=a -c user.email=a@example.com commit -qm one"
    edit = "echo hunter2 staged >> secrets/key; git add .; echo hunter2 changed >> secrets/key"
    subprocess.run(f"git init -q; git add .; {commit}; {edit}", shell=True, cwd=folder, check=True)
    use = await builtins(trusted=True, deny=["read_file(secrets/**)"])
    programs = [f"git {name}" for name in ("status", "branch", "rev-parse", "diff", "log", "show")]
    ran = 0
    for program in [*programs, "grep hunter2", "ls", "wc", "sort"]:
        for option in ["", *(f"-{letter}" for letter in "abdfnprsvR"), "-vv", "-sv", "--verbose"]:
            result = await use("run_shell", command=f"{program} {option} .")
            assert "hunter2 " not in result.text.replace(program, ""), (program, option)
            ran += "exit_code" in result.metadata
    assert ran > 20


@pytest.mark.parametrize(
    "command, prefixes",
    [
        ("git add . && git commit -m 'a b'", ["git add *", "git commit *"]),
        ("cd src && uv run pytest -q | tail", ["uv run pytest *"]),
        ("python3 -m pytest tests/a*.py", ["python3 -m pytest *"]),
        ("CI=1 npm run test:unit && make docs", ["CI=1 npm run test:unit *", "make docs"]),
        *((command, []) for command in ("rm a.txt", "sudo pytest", "python x.py", "git push")),
        *((command, []) for command in ("uv run rm x", "npm run deploy", "git -c a=b commit")),
        *((command, []) for command in ("pytest > log", "pytest $X", "pytest; rm *.txt")),
    ],
)
async def test_only_everyday_commands_are_offered_a_prefix_rule(judge, command, prefixes):
    rules = (await judge({"trusted": True}, command))[1].prefix_rules
    assert rules == tuple(f"run_shell({prefix})" for prefix in prefixes)
    if rules:
        assert (await judge({"trusted": True, "allow": rules}, command))[0] == "allow"
