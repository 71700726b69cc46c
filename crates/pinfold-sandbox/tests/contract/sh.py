"""As much of `sh` and the core utilities as the contract uses, for an executor that has Python and no processes."""

import contextlib
import glob
import os
import re
import shlex
import shutil
import sys
import tempfile
import time

TOKEN = re.compile(r"""\|\||&&|[;\n]|>&2|\d?(?:>>|<>|>|<)|(?:'[^']*'|"[^"]*"|[^\s;<>|&])+""")
MODES = {"<": "rb", ">": "wb", ">>": "ab", "<>": "r+b"}
streams = [sys.stdin.buffer, sys.stdout.buffer, sys.stderr.buffer]


def say(text):
    streams[1].write(text if isinstance(text, bytes) else text.encode())
    streams[1].flush()


def read(path):
    with open(path, "rb") as file:
        return file.read()


def opened(path, mode):
    if mode == "rb" and os.path.isdir(path):
        return os.scandir(path)
    return open(path, mode)


def into(source, target):
    return os.path.join(target, os.path.basename(source)) if os.path.isdir(target) else target


def test(words):
    if words[0] == "!":
        return not test(words[1:])
    if words[1] == "=":
        return words[0] == words[2]
    return {"-e": os.path.exists, "-d": os.path.isdir, "-s": os.path.getsize}[words[0]](words[1])


def utility(program, words):
    flags = "".join(word for word in words if word.startswith("-"))
    names = [word for word in words if not word.startswith("-")]
    match program:
        case "true" | ":":
            pass
        case "test" | "[":
            return 0 if test(words) else 1
        case "exit":
            sys.exit(int(words[0]))
        case "echo":
            say(" ".join(words) + "\n")
        case "printf":
            say("".join(words[0] % word for word in words[1:]) or words[0])
        case "yes":
            while True:
                say("y\n" * 4096)
        case "env":
            say("".join(f"{name}={value}\n" for name, value in os.environ.items()))
        case "sleep":
            time.sleep(float(words[0]))
        case "cd":
            os.chdir(words[0])
        case "stat":
            os.stat(words[0])
        case "ls":
            say("".join(f"{name}\n" for name in sorted(os.listdir(*names))))
        case "cat":
            for content in map(read, names) if names else [streams[0].read()]:
                say(content)
        case "head":
            with open(names[1], "rb") as file:
                say(file.read(int(names[0])))
        case "grep":
            paths = glob.glob(f"{names[1]}/**", recursive=True)
            return 0 if any(names[0].encode() in read(path) for path in paths if os.path.isfile(path)) else 1
        case "mktemp":
            say(tempfile.mkstemp()[1])
        case "cp":
            shutil.copyfile(*names)
        case "mv":
            os.rename(names[0], into(*names))
        case "sed":
            with open(f"{os.path.dirname(names[1])}/sedXXtmp", "xb") as draft:
                draft.write(read(names[1]).replace(*names[0].encode().split(b"/")[1:3]))
            os.rename(draft.name, names[1])
        case "ln":
            if "f" in flags and os.path.lexists(names[1]):
                os.remove(names[1])
            os.symlink(*names) if "s" in flags else os.link(*names)
        case "mkdir":
            for name in names:
                os.makedirs(name, exist_ok=True) if "p" in flags else os.mkdir(name)
        case "touch":
            for name in names:
                open(name, "ab").close()
                os.utime(name)
        case "rm":
            for name in filter(os.path.lexists, names) if "f" in flags else names:
                shutil.rmtree(name) if "r" in flags and os.path.isdir(name) else os.remove(name)
        case _:
            raise NotImplementedError(program)
    return 0


def expand(word):
    word = word if word.startswith("'") else re.sub(r"\$(\w+)", lambda it: os.getenv(it[1], ""), word)
    return "".join(shlex.split(os.path.expanduser(word).replace(" ", " " if word[0] in "'\"" else "\\ ")))


def simple(words, redirections=()):
    before = streams[:]
    try:
        with contextlib.ExitStack() as files:
            for how, path in redirections:
                number = int(how[0]) if how[0].isdigit() else int(how[0] == ">")
                streams[number] = files.enter_context(opened(path, MODES[how.lstrip("012")])) if path else streams[2]
            return utility(words[0], words[1:])
    except OSError as error:
        before[2].write(f"{words[0]}: {error}\n".encode())
        return 1
    finally:
        streams[:] = before


def command(tokens):
    """Takes one command off the tokens, and gives what runs it."""
    words, redirections, loop = [], [], None
    if tokens[0] in ("while", "until"):
        goes_on, condition, body = tokens.pop(0) == "while", sequence(tokens, "do"), sequence(tokens, "done")

        def loop():
            while (condition(False) == 0) == goes_on:
                body(True)
            return 0

    while tokens and tokens[0] not in (";", "\n", "||", "&&"):
        token = tokens.pop(0)
        if token.lstrip("012") in MODES or token == ">&2":
            redirections.append((token, None if token == ">&2" else expand(tokens.pop(0))))
        else:
            words.append(expand(token))
    return loop or (lambda: simple(words, redirections))


def sequence(tokens, end=None):
    steps, joint = [], ";"
    while tokens and tokens[0] != end:
        if tokens[0] in (";", "\n", "||", "&&"):
            joint = tokens.pop(0)
        else:
            steps.append((joint, command(tokens)))
    del tokens[:1]

    def run(stops):
        status = 0
        for joint, step in steps:
            if joint in ";\n" and status != 0 and stops:
                sys.exit(status)
            if joint in ";\n" or (joint == "&&") == (status == 0):
                status = step()
        return status

    return run


try:
    if sys.argv[1] == "sh":
        sys.exit(sequence(TOKEN.findall(sys.argv[3]))("e" in sys.argv[2]))
    sys.exit(simple(sys.argv[1:]))
except Exception as error:  # noqa: BLE001
    # The tests take this code neither for a success nor for a refusal.
    print(f"the stand-in for sh has failed: {error!r}", file=sys.stderr)
    sys.exit(200)
