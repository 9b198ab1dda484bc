"""The stages of non-rigid ICP: those that compare candidate poses, and those of the final fit."""

from dataclasses import replace

from ..shape.fitting import PriorSigmas
from .alignment import Mode
from .nonrigid_icp import MAX_MODES, MAX_SAMPLES, IcpStage

# Two bananas differ more in shape than one's two ends do, so candidates deform a little before
# their costs are compared.
SCREENING = IcpStage(
    iterations=4,
    points=250,
    modes=20,
    kernel_scale=0.011,
    data_weight=100,
    prior_sigmas=PriorSigmas(size=0.15),
)
# The best two candidates go on.
SHORTLIST = replace(SCREENING, iterations=3)
# The best one reversed starts anew, so it gets as many iterations as those two have had.
FLIPPED = replace(SCREENING, iterations=SCREENING.iterations + SHORTLIST.iterations)
# A stem is only a few of the screening's points, so a close call is made on more.
RERANKING = replace(SCREENING, iterations=5, points=700, kernel_scale=0.009)
# A pose that the caller gives is the only candidate.
GIVEN_POSE = replace(SCREENING, iterations=8)


def _base_mesh_stages(prior_sigmas: PriorSigmas) -> list[IcpStage]:
    """A coarse and a fine stage that leave the shape alone."""
    coarse = IcpStage(
        iterations=6,
        points=400,
        modes=0,
        kernel_scale=0.03,
        data_weight=1e4,
        prior_sigmas=prior_sigmas,
    )
    fine = replace(coarse, iterations=3, points=1000, kernel_scale=0.02)
    return [coarse, fine]


_LATTICE_STAGES = [
    IcpStage(
        iterations=5,
        points=900,
        modes=60,
        kernel_scale=0.012,
        data_weight=2000,
        prior_sigmas=PriorSigmas(size=0.1),
    ),
    IcpStage(
        iterations=5,
        points=1500,
        modes=MAX_MODES,
        kernel_scale=0.008,
        data_weight=10000,
        prior_sigmas=PriorSigmas(size=0.1),
    ),
    IcpStage(
        iterations=4,
        points=MAX_SAMPLES,
        modes=MAX_MODES,
        kernel_scale=0.005,
        data_weight=30000,
        prior_sigmas=PriorSigmas(size=0.1),
    ),
]

FINAL_STAGES: dict[Mode, list[IcpStage]] = {
    "rigid": _base_mesh_stages(PriorSigmas()),
    "scale": _base_mesh_stages(PriorSigmas(size=0.5)),
    "axes": _base_mesh_stages(PriorSigmas(size=0.5, axes=0.5)),
    "lattice": _LATTICE_STAGES,
}
