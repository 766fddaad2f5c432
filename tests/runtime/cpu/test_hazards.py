import random

import numpy as np

from hyperloom.runtime.cpu.hazards import RACE, Watch


def test_a_race_is_found_just_where_a_record_of_every_address_shows_one():
    outcomes = []
    for seed in range(500):
        draw, watch = random.Random(seed), Watch(tuple, False)
        watch.begin_launch()
        earlier, races = {}, False
        for _ in range(4):
            watch.begin_program()
            own = {}
            for _ in range(3):
                watch.may_hold_lock |= draw.random() < 0.05
                start = draw.randrange(40)
                addresses = [start + draw.randrange(8) for _ in range(draw.randrange(4))]
                if draw.random() < 0.5:
                    watch.load(np.array(addresses, np.uint64))
                    clashes = any(each in earlier and each not in own for each in addresses)
                else:
                    values = [draw.randrange(2) for _ in addresses]
                    watch.store(np.array(addresses, np.uint64), np.array(values, np.float32))
                    stored = dict(zip(addresses, values, strict=True))
                    clashes = any(earlier.get(each, value) != value for each, value in stored.items())
                    own |= stored
                races |= clashes and not watch.may_hold_lock
                assert (RACE in watch.found) == races, seed
            earlier |= own
        outcomes.append(races)
    assert 100 < sum(outcomes) < 400
