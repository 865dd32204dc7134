"""Find the examples on a page of the manual, run them, and compare what they print."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(
    r"^```(?P<language>python|sh)\n(?P<code>(?s:.*?))^```\n"
    r"(?:\n```output\n(?P<output>(?s:.*?))^```\n)?"
    r"(?:\n!\[[^\]]*\]\((?P<picture>[^)]*/plots/[^)]*)\))?",
    re.M,
)
NUMBER = re.compile(r"[-−]?\d+(?:,\d{3})*\.?\d*(?:e[-+]?\d+)?")
TOKEN = re.compile(rf"{NUMBER.pattern}|─+|━+|=+|\S")
PROGRESS = re.compile(  # the lines that a log gets in place of a terminal's bar
    r"^(\[.*\] )?(pass \d+, .* rows/s|(running|stalled): .* ago|winner of \d.*)\n", re.M
)
END = "\n-- end of the example --\n"
RUNNER = f"""
import json, subprocess, sys, warnings
warnings.showwarning = lambda message, category, *_: print(f"{{category.__name__}}: {{message}}")
for language, code, picture in json.loads(sys.argv[1]):
    if language == "sh":
        subprocess.run(["sh", "-ec", code], check=True, stderr=subprocess.STDOUT)
    else:
        exec(code, globals())
    if picture:
        import matplotlib.pyplot
        assert matplotlib.pyplot.get_fignums(), "The example before a picture drew nothing."
        matplotlib.pyplot.savefig(picture, dpi=110, bbox_inches="tight")
        matplotlib.pyplot.close("all")
    print(end={END!r})
"""


@dataclass
class Result:
    """What one example printed and drew."""

    example: re.Match
    printed: str
    picture: Path | None


def examples_of(page):
    """Return a page's examples, but not those that install, which `.ci/run` repeats."""
    return [m for m in EXAMPLE.finditer(page.read_text()) if "pip install" not in m["code"]]


def run(page, folder, env):
    """Run a page's examples one after the other, in one new process."""
    examples = examples_of(page)
    pictures = [m["picture"] and folder / Path(m["picture"]).name for m in examples]
    steps = [[m["language"], m["code"], p] for m, p in zip(examples, pictures, strict=True)]
    command = [sys.executable, "-u", "-c", RUNNER, json.dumps(steps, default=str)]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout.split(END)[-1] + done.stderr
    printed = PROGRESS.sub("", done.stdout).split(END)[:-1]
    return [Result(*each) for each in zip(examples, printed, pictures, strict=True)]


def matches(shown, printed):
    """Return whether an output is as the page shows it. There, "..." stands for any text.

    Spaces and the lengths of rules do not count. Since processors round differently, a number may
    be off by 1%, or by one in its last digit.
    """
    tokens = TOKEN.findall(printed)
    first, *others = map(TOKEN.findall, shown.split("..."))

    def ends(part, starts):
        """Return where a part can end, if it begins at one of these tokens."""
        fitting = (i for i in starts if i + len(part) <= len(tokens))
        return [i + len(part) for i in fitting if all(map(_is_close, part, tokens[i:]))]

    found = ends(first, [0])
    for part in others:
        found = ends(part, range(found[0], len(tokens) + 1)) if found else []
    return len(tokens) in found


def _is_close(shown, printed):
    if not (NUMBER.fullmatch(shown) and NUMBER.fullmatch(printed)):
        return set(shown) == set(printed)  # each is one character, or a rule of one
    a, b = (float(text.replace(",", "").replace("−", "-")) for text in (shown, printed))
    digits, _, exponent = shown.partition("e")
    last_digit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    return abs(a - b) <= max(0.01 * abs(a), 1.001 * last_digit)


def update(page, results):
    """Write the outputs that no longer match into a page, and save its pictures."""
    text = page.read_text()
    for result in reversed(results):
        example = result.example
        if example["output"] is not None and not matches(example["output"], result.printed):
            lines = result.printed.strip("\n").splitlines()
            start, end = example.span("output")
            text = text[:start] + "".join(f"{line.rstrip()}\n" for line in lines) + text[end:]
        if result.picture:
            (page.parent / example["picture"]).write_bytes(result.picture.read_bytes())
    page.write_text(text)
