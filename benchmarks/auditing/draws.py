"""Which sizes to call with. A box holds the admitted values of each size, in order."""

TRIES = 40
"""Sizes that were drawn one by one may not fit together, such as more tokens than the sequences hold."""


def box_around(sizes):
    """For a patch that states no domain: the power-of-two bucket of each size."""
    tops = {name: 1 << (size - 1).bit_length() for name, size in sizes.items()}
    return {name: list(range(top // 2 + 1, top + 1)) for name, top in tops.items()}


def edges(box, random):
    """For both ends of each size and one past each, sets of sizes of which the first that fits is called."""
    for name, values in box.items():
        step = values[1] - values[0] if len(values) > 1 else 1
        for end, outward in ((0, -1), (-1, 1)):
            corner = {other: box[other][end] for other in box}
            for size in dict.fromkeys([values[end], values[end] + outward, values[end] + outward * step]):
                others = [corner, *inside(box, random), *outside(box, random)]
                if size > 0:
                    yield [sizes | {name: size} for sizes in others]


def inside(box, random):
    for _ in range(TRIES):
        yield {name: _rounded(random.choice(values), values, random) for name, values in box.items()}


def outside(box, random):
    for sizes in inside(box, random):
        name = random.choice(list(box))
        values = box[name]
        distance = random.randint(1, max(2, values[-1] // 8))
        choices = [values[0] - distance, values[-1] + distance]
        if len(values) > 1 and values[1] - values[0] > 1:
            choices.append(sizes[name] + random.randrange(1, values[1] - values[0]))
        yield sizes | {name: random.choice([size for size in choices if size > 0])}


def near(sizes, box, random):
    """For a domain that also bounds what follows from the sizes, such as a table's length."""
    for drawn in inside(box, random):
        yield {
            name: min(box[name], key=lambda value, name=name: abs(8 * value - 7 * sizes[name] - drawn[name]))
            for name in box
        }
    yield sizes


def _rounded(size, values, random):
    """Half are multiples of some tile, where a launcher may drop its masks."""
    rounded = size - size % random.choice([1, 1, 1, 1, 16, 32, 64, 128])
    return rounded if rounded in values else size
