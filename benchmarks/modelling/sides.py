"""One build of a model in a process of its own, so that shipped and patched packages can take turns."""

import collections
import copy
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WARM_UP_CALLS, ROUND_S = 2, 0.1
OUTPUT_VALUES, GRADIENT_VALUES = 1 << 20, 1 << 12
TRAINING_SIZE, CPU_SIZE = (2, 16), (1, 6)
_side = None


class Side:
    def __init__(self, model):
        self.model, self.module = model, model.build(DEVICE)
        self.inputs = model.inputs(self.module, model.size)

    def compile(self):
        blocks = [each for each in self.module.modules() if type(each).__name__.endswith(self.model.block)]
        if not blocks:
            raise LookupError(f"no module's class ends with {self.model.block}")
        # Each layer's index into the cache costs a recompile. Past the default limit, the rest stay eager.
        torch._dynamo.config.recompile_limit = 256
        for block in blocks:
            block.compile()
        return self.warm_up()

    def warm_up(self):
        return sum(self._seconds(1) for _ in range(WARM_UP_CALLS))

    def time_ms(self):
        """The first call wakes the GPU's clocks, and says how many calls fill a round."""
        first = self._seconds(1)
        calls = int(ROUND_S / first)
        return 1000 * (self._seconds(calls) / calls if calls else first)

    def outputs(self):
        return [self._output(self.module, size) for size in self.model.unseen]

    def exact_outputs(self):
        """Of the same weights and inputs, in fp32."""
        module = copy.deepcopy(self.module).float()
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return [self._output(module, size, in_fp32=True) for size in self.model.unseen]

    def launches(self, kernels):
        """By the profiler, which sees a kernel however it was launched."""
        calls = [_kernels_of(self._output, self.module, size) for size in self.model.unseen]
        return [sum(name in kernels for name, _ in each) for each in calls]

    def kernels_us(self):
        times = collections.Counter()
        for name, time_us in _kernels_of(self._seconds, 1):
            times[name] += time_us
        return dict(times.most_common())

    def gradients(self):
        """Without atomics, so that they repeat bit for bit."""
        torch.use_deterministic_algorithms(True, warn_only=True)
        with sdpa_kernel(SDPBackend.MATH):
            output = self.module.train()(**self.model.inputs(self.module, TRAINING_SIZE))[0]
            output.backward(torch.randn_like(output))
        torch.use_deterministic_algorithms(False)
        weights = [(name, each) for name, each in self.module.named_parameters() if each.grad is not None]
        gradients = {name: _sample(each.grad, GRADIENT_VALUES) for name, each in weights}
        self.module.eval().zero_grad()
        return gradients

    def cpu_output(self):
        """This comes last, as the weights stay there."""
        return self._output(self.module.cpu(), CPU_SIZE)

    def has_loaded(self, files):
        return any(vars(module).get("__file__") in files for module in list(sys.modules.values()) if module)

    @torch.no_grad()
    def _seconds(self, calls):
        start = time.perf_counter()
        for _ in range(calls):
            self.model.timed(self.module, self.inputs)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    @torch.no_grad()
    def _output(self, module, size, in_fp32=False):
        inputs = {
            name: each.float() if in_fp32 and each.is_floating_point() else each
            for name, each in self.model.inputs(module, size).items()
        }
        return _sample(self.model.checked(module, inputs), OUTPUT_VALUES)


class Remote(ProcessPoolExecutor):
    """A `Side` whose packages are sought in `folders` first."""

    def __init__(self, model, folders=()):
        super().__init__(1, multiprocessing.get_context("spawn"))
        self.built = self.submit(_build, model, folders)

    def ask(self, method, *arguments):
        return self.submit(_answer, method, *arguments)


def _build(model, folders):
    global _side
    sys.path[:0] = folders
    _side = Side(model)


def _answer(method, *arguments):
    result = method(_side, *arguments)
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return result


def _kernels_of(function, *arguments):
    device = "cuda" if DEVICE == "cuda" else None
    with torch.autograd.profiler.profile(use_device=device, use_kineto=True) as profiler:
        function(*arguments)
    return [
        (event.name().removesuffix(".kd"), event.duration_ns() / 1000)
        for event in profiler.kineto_results.events()
        if event.device_type() == torch.autograd.DeviceType.CUDA
    ]


def _sample(tensor, most):
    size = tensor.numel()
    # A prime step, so that the places neither repeat nor line up with the rows.
    places = torch.arange(min(size, most), device=tensor.device) * 2_654_435_761 % size
    return tensor.detach().take(places).double().cpu().numpy()
