"""`picks.json`: the outcome of each picking trial."""

from collections import Counter

from msgspec import Struct

MARKER = "picks.json"


class Trial(Struct):
    """The conditions and the outcome of one simulated pick.

    Attributes:
        number: Counts from 0, and names the trial's playback file.
        length_mm: The true fruit's longest side.
        mass_g: Its mass.
        location: Which of the five places on the table it lay at, from 1.
        poor_light: Whether the photo was darkened.
        punnet: Whether the fruit lay in a punnet.
        tilt_deg: The angle of its axis from upright.
        success: Whether it was lifted, carried and set down unbruised.
        cause: Why not, if it was not.
        centre_error_mm: The distance from the estimate's centre to the true one, or None if the
            fruit was not found.
        peak_force_n: The largest normal force at any one contact of the robot and the fruit.
        forces: Rows of the time in seconds, and then the grip force and the controller's static
            and dynamic parts, in newtons and summed over both fingers.
    """

    number: int
    length_mm: float
    mass_g: float
    location: int
    poor_light: bool
    punnet: bool
    tilt_deg: float
    success: bool = True
    cause: str = ""
    centre_error_mm: float | None = None
    peak_force_n: float = 0.0
    forces: list[list[float]] = []

    def __repr__(self) -> str:
        return f"<Trial {self.number}: {self.outcome}>"

    @property
    def outcome(self) -> str:
        """The cause of the failure, or "picked"."""
        return "picked" if self.success else self.cause


class PickInputs(Struct):
    """What decides a run's outcomes besides its numbers. Digests are SHA-256, in hexadecimal.

    Attributes:
        fruit: The digest of the category's traits and shapes.
        model: That of the pose network.
        detector: That of the detector's network, or None for a method that needs none.
        arm: That of the arm's file.
        flange: The body that was named to carry the gripper, if any.
    """

    fruit: str
    model: str
    detector: str | None
    arm: str
    flange: str | None


class Picks(Struct):
    """The result of a run of simulated picks.

    Attributes:
        format_version: The version of picks.json's format.
        category: The fruit's name.
        method: The name of the method that estimated the poses.
        seed: The run's seed.
        pose_error_mm: How far each estimate was moved sideways on purpose.
        trials: How many trials have finished.
        successes: How many of them succeeded.
        outcomes: Each `Trial`, in order.
        inputs: What a run must share to go on from this one. Release 0.3.0 did not record it.
    """

    format_version: int
    category: str
    method: str
    seed: int
    pose_error_mm: float
    trials: int = 0
    successes: int = 0
    outcomes: list[Trial] = []
    inputs: PickInputs | None = None

    def __repr__(self) -> str:
        return f"<Picks of {self.category}: {self.successes} of {self.trials} succeeded>"

    def add(self, trial: Trial) -> None:
        """Record and count a finished trial."""
        self.outcomes.append(trial)
        self.trials += 1
        if trial.success:
            self.successes += 1

    def summary(self) -> str:
        """The number of successes and the causes of failure, in a sentence or two."""
        successes = f"{self.successes} of {self.trials} simulated picks succeeded."
        causes = Counter(trial.cause for trial in self.outcomes if not trial.success)
        if not causes:
            return successes
        failures = ", ".join(f"{count} {cause}" for cause, count in causes.most_common())
        return f"{successes} Failures: {failures}."
