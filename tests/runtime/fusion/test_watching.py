"""A workload does the same under the profile's watch."""

import pytest
import torch
from torch.nn import functional

from hyperloom.runtime.probe.operator_log import OperatorLog


@pytest.mark.filterwarnings("ignore:.*nested")
def test_an_operator_runs_the_kernel_that_it_would_without_the_watch():
    x = torch.randn(1, 2, 9, 16)

    @torch.inference_mode()
    def results():
        nested = torch.nested.nested_tensor([x[0, 0, :3], x[0, 1]])
        larger = functional.interpolate(x, scale_factor=1.7, mode="bilinear")
        return functional.dropout(x, training=False) is x, larger.tolist(), nested.chunk(2, -1)[1][0].tolist()

    with OperatorLog(False, lambda: None):
        watched = results()
    assert watched == results()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_workload_may_trace_a_function_with_constants():
    with OperatorLog(False, lambda: None):
        traced = torch.jit.trace(lambda x: x + 0.25, torch.ones(2))
        assert "0.25" in str(traced.graph) and traced(torch.ones(1)).item() == 1.25
