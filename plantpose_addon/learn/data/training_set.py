"""Several datasets as one body of samples."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.errors import PlantPoseError
from ...core.shape.category import Category
from ...formats.categories import same_category
from ...formats.dataset import Dataset, Sample


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Fruit outside `categories` stay in the pictures, as things not to be found."""

    datasets: Sequence[Dataset]
    categories: list[Category]
    samples: list[Sample]
    from_crops: list[bool]

    def index_of(self, category: Category) -> int:
        """A category's place in the model, or -1."""
        names = [known.name for known in self.categories]
        return names.index(category.name) if category.name in names else -1


def gather(datasets: Sequence[Dataset], names: Sequence[str], by_name: bool = False) -> TrainingSet:
    """With no `names`, the model learns every category of the datasets.

    `by_name` takes categories of one name for the same, as a detector can.
    """
    known: dict[str, Category] = {}
    for dataset in datasets:
        for name, category in dataset.categories.items():
            first = known.setdefault(name, category)
            if not by_name and not same_category(
                first.without_materials(), category.without_materials()
            ):
                raise PlantPoseError(f"The datasets have different categories named {name}.")
    if missing := set(names) - set(known):
        raise PlantPoseError(f"No dataset has {missing.pop()}; they have {', '.join(known)}.")
    samples, from_crops = [], []
    for dataset in datasets:
        if not dataset.scenes():
            raise PlantPoseError(f"{dataset.folder} has no finished scenes.")
        for sample in dataset:
            samples.append(sample)
            from_crops.append(dataset.job.crops)
    return TrainingSet(datasets, [known[name] for name in names or known], samples, from_crops)
