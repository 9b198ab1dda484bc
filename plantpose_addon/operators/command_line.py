"""The terminal command that does what the Dataset panel would."""

import os
import shlex
import subprocess
from collections.abc import Mapping


def generate_command(arguments: Mapping[str, object]) -> str:
    """The `plantpose generate` command for the job's keywords, quoted for this system's shell."""
    words = ["plantpose", "generate"]
    for keyword, value in arguments.items():
        if value is None or value is False:
            continue
        words.append("--category" if keyword == "categories" else f"--{keyword}")
        if value is not True:
            words.append(str(value))
    if os.name == "nt":
        return subprocess.list2cmdline(words)
    return shlex.join(words)
