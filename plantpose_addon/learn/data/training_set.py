"""Several datasets as one training set."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.errors import PlantPoseError
from ...core.shape.category import Category
from ...formats.categories import same_category
from ...formats.dataset import Dataset, Sample

# The category index of a fruit that the model does not learn, and of an item without a fruit.
NO_CATEGORY = -1


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The samples of several datasets, and the `categories` that a model learns from them.

    Fruit of other categories stay in the images as distractors. `is_crop` tells for each sample
    whether it was rendered as a crop, and not as a whole frame.
    """

    datasets: Sequence[Dataset]
    categories: list[Category]
    samples: list[Sample]
    is_crop: list[bool]

    @property
    def category_names(self) -> list[str]:
        """The categories' names, in the model's order."""
        return [category.name for category in self.categories]

    def index_of(self, category: Category) -> int:
        """A category's index in the model, or `NO_CATEGORY`."""
        names = self.category_names
        return names.index(category.name) if category.name in names else NO_CATEGORY


def load_training_set(
    datasets: Sequence[Dataset], names: Sequence[str], by_name: bool = False
) -> TrainingSet:
    """The training set for the categories of these `names`, or with none for all categories.

    Categories of one name must be the same in all datasets, unless they are matched `by_name`,
    which is enough for a detector.
    """
    categories = _categories_of(datasets, by_name=by_name)
    for name in names:
        if name not in categories:
            raise PlantPoseError(f"No dataset has {name}; they have {', '.join(categories)}.")
    if not names:
        names = list(categories)

    samples = []
    is_crop = []
    for dataset in datasets:
        if not dataset.scenes():
            raise PlantPoseError(f"{dataset.folder} has no finished scenes.")
        for sample in dataset:
            samples.append(sample)
            is_crop.append(dataset.spec.crops)
    return TrainingSet(
        datasets=datasets,
        categories=[categories[name] for name in names],
        samples=samples,
        is_crop=is_crop,
    )


def _categories_of(datasets: Sequence[Dataset], *, by_name: bool) -> dict[str, Category]:
    """The first category of each name."""
    categories: dict[str, Category] = {}
    for dataset in datasets:
        for name, category in dataset.categories.items():
            first = categories.setdefault(name, category)
            if by_name:
                continue
            if not same_category(first.without_materials(), category.without_materials()):
                raise PlantPoseError(f"The datasets have different categories named {name}.")
    return categories
