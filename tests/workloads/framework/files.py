import functools
import json


@functools.cache
def load(path):
    try:
        with open(path) as file:  # noqa: PTH123
            return json.load(file)
    except FileNotFoundError:
        return None
