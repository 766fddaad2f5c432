"""Stands in for `vllm.platforms`, whose classes cannot be imported without vLLM's compiled extensions."""

import torch


class Platform:
    def is_rocm(self):
        return torch.version.hip is not None

    def get_device_capability(self):
        return torch.cuda.get_device_capability()

    def has_device_capability(self, least):
        return self.get_device_capability() >= divmod(least, 10)

    def fp8_dtype(self):
        is_mi300 = self.is_rocm() and self.get_device_capability() == (9, 4)
        return torch.float8_e4m3fnuz if is_mi300 else torch.float8_e4m3fn


current_platform = Platform()
