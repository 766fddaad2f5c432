"""Gives torch.distributed the address `memory://`, so that a single rank opens no store on the network."""

from urllib.parse import parse_qs, urlsplit

from torch.distributed import HashStore, register_rendezvous_handler


def meet(url, **_):
    assert parse_qs(urlsplit(url).query)["world_size"] == ["1"], "the stand-ins serve one rank"
    yield HashStore(), 0, 1


register_rendezvous_handler("memory", meet)
