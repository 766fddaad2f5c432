"""Regression trees with random cuts. A tree is a number, or a feature, a cut and two trees."""

import statistics

CUTS_TRIED, LEAF = 6, 2


def grow(samples, draw):
    """`samples` are pairs of features and a value."""
    splits = []
    for _ in range(CUTS_TRIED if len(samples) > LEAF else 0):
        features = draw.choice(samples)[0]
        feature = draw.randrange(len(features))
        low = [sample for sample in samples if sample[0][feature] <= features[feature]]
        high = [sample for sample in samples if sample[0][feature] > features[feature]]
        if high:
            splits.append((_error(low) + _error(high), feature, features[feature], low, high))
    if not splits:
        return statistics.fmean(value for _, value in samples)
    _, feature, cut, low, high = min(splits, key=lambda split: split[0])
    return feature, cut, grow(low, draw), grow(high, draw)


def predict(tree, features):
    while isinstance(tree, tuple):
        feature, cut, low, high = tree
        tree = low if features[feature] <= cut else high
    return tree


def _error(samples):
    mean = statistics.fmean(value for _, value in samples)
    return sum((value - mean) ** 2 for _, value in samples)
