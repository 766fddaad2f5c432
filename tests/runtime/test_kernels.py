from hyperloom.runtime.kernels import layers_of


class Indexed:
    def __getitem__(self, grid): ...


def test_wrappers_are_found_past_a_tangle_and_down_a_long_chain():
    kernel, tangle, chain = object(), [Indexed() for _ in range(30)], [Indexed() for _ in range(2000)]
    for each in tangle:
        vars(each).update({f"peer{number}": peer for number, peer in enumerate(tangle)})
    for each, inner in zip(chain, [*chain[1:], kernel], strict=True):
        each.peer, each.fn = tangle[0], inner
    assert layers_of(tangle[0], kernel) is None
    assert layers_of(chain[0], kernel) == [(each, "fn") for each in chain]
