"""BOP's list of targets: which objects in which images of a split are scored."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from ..files import read_document


class _Target(Struct):
    scene_id: int
    im_id: int
    obj_id: int
    inst_count: int


def targets_file(split: Path) -> Path:
    """Where a split's list lies, if it has one. `test` and `test_kinect` share theirs."""
    return split.parent / f"{split.name.partition('_')[0]}_targets_bop19.json"


def read_targets(path: Path) -> dict[tuple[int, int], dict[int, int]]:
    """The number of instances of each `obj_id` to score, by scene id and image id."""
    counts = defaultdict[tuple[int, int], dict[int, int]](dict)
    for target in read_document(path, list[_Target]):
        counts[target.scene_id, target.im_id][target.obj_id] = target.inst_count
    return dict(counts)


def target_indices(
    numbers: Sequence[int], visible: Sequence[float], counts: Mapping[int, int]
) -> set[int]:
    """The instances that are scored: of each listed object, the most visible ones.

    `numbers` and `visible` are each instance's `obj_id` and visible fraction.
    """
    most_visible_first = sorted(range(len(numbers)), key=lambda index: -visible[index])
    indices: set[int] = set()
    for number, count in counts.items():
        instances = [index for index in most_visible_first if numbers[index] == number]
        indices.update(instances[:count])
    return indices
