"""Fitting the classifier's head to the features of named crops."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.arrays import Array
from ...core.estimation.kinds import COLOUR_FEATURES, NOTHING, OTHER, KindHead
from ...formats.classifiers import Examples

_HIDDEN_WIDTH = 128
_STEPS = 3000
_BATCH_SIZE = 256
_LEARNING_RATE = 2e-3
_FURTHER_RATE_FACTOR = 0.1
# Users' photos differ from any training set, so the head must not lean on a few features.
_WEIGHT_DECAY = 1.0
_DROPOUT = 0.4
_LABEL_SMOOTHING = 0.03
# A class is drawn in proportion to this power of its number of examples.
_CLASS_SIZE_POWER = 0.4


def fit_head(
    examples: Examples, kinds: Sequence[str], *, seed: int, start: KindHead | None = None
) -> KindHead:
    """The head for these kinds. Each example is named for one, or `OTHER` or `NOTHING`.

    A head to `start` from has learnt from more than its stored examples, so it is only nudged.
    """
    classes = [*kinds, OTHER, NOTHING]
    labels = torch.tensor([classes.index(name) for name in examples.names])
    features = torch.tensor(examples.features, dtype=torch.float32)
    mean = features.mean(dim=0)
    scale = (features - mean).std()
    features = (features - mean) / scale
    chances = labels.bincount()[labels] ** (_CLASS_SIZE_POWER - 1)

    torch.manual_seed(seed)
    hidden = nn.Linear(features.shape[1], _HIDDEN_WIDTH)
    output = nn.Linear(_HIDDEN_WIDTH, len(classes))
    rate = _LEARNING_RATE
    if start is not None:
        rate *= _FURTHER_RATE_FACTOR
        _load(start, classes, hidden=hidden, output=output, mean=mean, scale=scale)
    network = nn.Sequential(nn.Dropout(_DROPOUT), hidden, nn.ReLU(), output)
    optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, total_iters=_STEPS)
    for rows in torch.multinomial(chances, _STEPS * _BATCH_SIZE, True).split(_BATCH_SIZE):
        logits = network(features[rows])
        loss = functional.cross_entropy(logits, labels[rows], label_smoothing=_LABEL_SMOOTHING)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()

    weight = hidden.weight / scale
    return KindHead(
        classes,
        hidden=_with_bias(weight, hidden.bias - weight @ mean),
        output=_with_bias(output.weight, output.bias),
    )


def typical_examples(examples: Examples, *, per_class: int, seed: int) -> Examples:
    """At most this many examples of each class, and three times as many of `OTHER`."""
    rng = np.random.default_rng(seed)
    rows = []
    for name in np.unique(examples.names):
        count = 3 * per_class if name == OTHER else per_class
        rows += rng.permutation(np.flatnonzero(examples.names == name))[:count].tolist()
    return Examples(examples.features[rows], examples.names[rows])


def in_any_colours(examples: Examples, known: Examples, *, seed: int) -> Examples:
    """The examples with the colour histograms of random known fruit, so that those tell nothing."""
    is_fruit = ~np.isin(known.names, [OTHER, NOTHING])
    drawn = np.random.default_rng(seed).choice(known.features[is_fruit], len(examples.names))
    own = examples.features[:, :-COLOUR_FEATURES]
    return Examples(np.hstack([own, drawn[:, -COLOUR_FEATURES:]]), examples.names)


@torch.no_grad()
def _load(
    head: KindHead,
    classes: list[str],
    *,
    hidden: nn.Linear,
    output: nn.Linear,
    mean: Tensor,
    scale: Tensor,
) -> None:
    """Set the layers to a head's, for normalised features. A new class starts as their mean."""
    weight = torch.tensor(head.hidden[:-1].T)
    hidden.weight[:] = weight * scale
    hidden.bias[:] = torch.tensor(head.hidden[-1]) + weight @ mean
    columns = dict(zip(head.classes, head.output.T, strict=True))
    rows = torch.tensor(np.array([columns.get(name, head.output.mean(axis=1)) for name in classes]))
    output.weight[:] = rows[:, :-1]
    output.bias[:] = rows[:, -1]


def _with_bias(weight: Tensor, bias: Tensor) -> Array:
    return torch.cat([weight.T, bias[None]]).detach().numpy()
