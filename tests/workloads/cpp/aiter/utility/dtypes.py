from types import SimpleNamespace


def torch_to_aiter_pybind(tensor):
    return SimpleNamespace(address=tensor.data_ptr, length=tensor.numel)
