"""The `plantpose` command's arguments. What each subcommand does is in `commands`.

Each option is stored under its job's keyword. One that is left out keeps the job's own default.
"""

import argparse
import errno
import glob
import io
import sys
from collections.abc import Sequence

from .. import __version__
from ..core.errors import USER_ERRORS, explained
from . import datasets, picking, predicting, scans, system, training
from .command import Command

_EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A console's encoding may lack a character, and a file's name may be in no encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    if argv is None:
        argv = expand_wildcards(sys.argv[1:]) if sys.platform == "win32" else sys.argv[1:]
    parsed, left_over = parser().parse_known_args(argv)
    options = vars(parsed)
    name = options.pop("command")
    if left_over:
        # This alone would not do, since it loses a `--` before Python 3.12.
        words = list(argv)
        words.remove(name)
        options = parsed.definition.parse_intermixed(words)
    command = options.pop("definition")
    command.refuse_idle_options(options)
    flags = command.flags
    try:
        # Imported late, so that --help and mistakes in the arguments answer at once.
        from .. import commands

        return getattr(commands, name.replace("-", "_"))(options, flags) or 0
    except USER_ERRORS as error:
        print(f"plantpose: error: {explained(error).describe(flags)}", file=sys.stderr)
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            print("plantpose: free some space, and run the same command again.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("plantpose: stopped. What was finished is kept.", file=sys.stderr)
        return _EXIT_INTERRUPTED


def expand_wildcards(words: Sequence[str]) -> list[str]:
    """Replace `*.jpg` and the like with the files that match, as the shells of Windows do not."""
    expanded = []
    for word in words:
        has_wildcard = "*" in word or "?" in word
        # Brackets are ordinary characters in a name on Windows.
        matches = glob.glob(word.replace("[", "[[]")) if has_wildcard else []  # noqa: PTH207
        expanded += sorted(matches) or [word]
    return expanded


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="plantpose", description="The 6D pose and shape of fruit in a photo."
    )
    root.add_argument("--version", action="version", version=__version__)
    subparsers = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_arguments in (
        ("demo", "render a few scenes, predict on them, and report the errors", predicting.demo),
        ("predict", "find each fruit's pose and shape", predicting.predict),
        (
            "add-fruit",
            "make models that find a new kind of fruit, from its scans",
            training.add_fruit,
        ),
        ("fine-tune", "make the models better on your own photos", training.fine_tune),
        ("generate", "render a labelled BOP dataset", datasets.generate),
        ("category", "save a mesh as a category", scans.category),
        ("check", "verify a dataset from its files, and draw a contact sheet", datasets.check),
        ("export", "write a dataset in another tool's format", datasets.export),
        ("train", "train a model", training.train),
        ("inpaint", "retexture a dataset's fruit", datasets.inpaint),
        ("align", "fit a category to scans", scans.align),
        ("learn", "learn a category's shapes from scans", scans.learn),
        ("evaluate", "score predictions against the ground truth", predicting.evaluate),
        ("pick", "pick fruit with a simulated robot", picking.pick),
        ("doctor", "say what is installed, what is missing and which devices work", system.doctor),
    ):
        add_arguments(Command(subparsers, name, summary))
    return root
