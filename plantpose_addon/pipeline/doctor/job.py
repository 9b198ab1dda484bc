"""Running the checks, and saying what to do about each that fails."""

import platform
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import msgspec

from ... import __version__
from ...core.errors import PlantPoseError
from ...core.windows import cpp_runtime_version, limits_paths
from ..process.child import Child
from ..process.cores import core_count
from ..process.environment import interpreter
from ..process.extras import how_to_install
from ..process.gpu import NvidiaGpu, nvidia_gpu
from ..progress import Progress, Report, silent
from .checks import CHECKS, ON_THE_CPU, Check, Outcome, examine
from .diagnosis import Diagnosis, Finding

_CREATE = "Click Create, which needs Blender's online access."


def doctor(environment: Path | str | None = None, *, report: Report = silent) -> Diagnosis:
    """Try each job's libraries, and say on which device it will run or how to get what it lacks.

    Each is tried in a process of its own, so one that crashes is reported too. Nothing is
    downloaded or changed.

    Args:
        environment: Another Python environment, or its interpreter, in which to try training and
            retexturing, as Blender runs them there.
        report: A function that gets each `Progress`.

    Returns:
        The `findings`, each with its `jobs`, `state`, `detail` and `advice`, and their `summary()`.
    """
    python = interpreter(environment) if environment else None
    return _diagnose(CHECKS, python, _remedy_in_terminal, report)


def doctor_in_blender(environment: str, report: Report) -> Diagnosis:
    """Do as `doctor` does for the extension's jobs. `environment` is empty if none is chosen."""
    names = [name for name, check in CHECKS.items() if check.has_panel]
    if environment and Path(environment).exists():
        return _diagnose(names, interpreter(environment), _remedy_in_blender, report)
    own = [name for name in names if not CHECKS[name].uses_torch]
    diagnosis = _diagnose(own, None, _remedy_in_blender, report)
    detail = f"There is no Python at {environment}." if environment else "Needs an environment."
    diagnosis.findings += [
        Finding(name, "missing", detail, _CREATE) for name in names if name not in own
    ]
    return diagnosis


def _diagnose(
    names: Iterable[str], python: str | None, remedy: Callable[[Check], str], report: Report
) -> Diagnosis:
    """`python` runs the checks that use torch, and `remedy` says how to install a check's needs."""
    gpu = nvidia_gpu()
    names = list(names)
    findings = []
    for done, name in enumerate(names):
        check = CHECKS[name]
        progress = Progress(done, len(names), stage="Checking", note=name)
        outcome = _outcome(name, python if check.uses_torch else None, partial(report, progress))
        advice = ""
        if outcome.state != "ready":
            advice = remedy(check)
        elif gpu is not None and check.uses_torch and outcome.detail.endswith(f"{ON_THE_CPU}."):
            advice = f"This torch does not use the {gpu.name}. {remedy(check)}"
        findings.append(Finding(name, outcome.state, outcome.detail, advice))
    return Diagnosis(_describe_computer(gpu), findings)


def _outcome(name: str, python: str | None, meanwhile: Callable[[], None]) -> Outcome:
    with Child(examine, python=python, jobs=name) as child:
        try:
            return msgspec.convert(child.wait(meanwhile), Outcome)
        except PlantPoseError as error:
            return Outcome("broken", error.message)


def _remedy_in_terminal(check: Check) -> str:
    if not check.extra:
        return "Install PLANTPose again, in a new environment."
    return how_to_install(check.extra)


def _remedy_in_blender(check: Check) -> str:
    if check.uses_torch:
        return _CREATE
    return "Install the zip that is made for this Blender, and restart Blender."


def _describe_computer(gpu: NvidiaGpu | None) -> list[str]:
    lines = [
        f"PLANTPose {__version__}, with Python {platform.python_version()} at {sys.executable}",
        f"{platform.platform()}, usable cores: {core_count()}",
    ]
    if gpu is not None:
        lines.append(f"{gpu.name}, with the driver {gpu.driver}")
    if runtime := cpp_runtime_version():
        lines.append(f"Visual C++ runtime {runtime[0]}.{runtime[1]}")
    if limits_paths():
        lines.append("Long paths are off in Windows, so keep a folder's path under 180 characters")
    return lines
