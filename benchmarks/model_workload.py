"""The program that `models.py` gives to `hyperloom run`: model_workload.py MODEL [--small]."""

import dataclasses
import sys

import torch
from modelling.catalogue import MODELS

model = dataclasses.replace(MODELS[sys.argv[1]], is_small="--small" in sys.argv)
module = model.build("cuda" if torch.cuda.is_available() else "cpu")
inputs = model.inputs(module, model.size)
with torch.no_grad():
    for _ in range(2 if model.is_small else 4):
        result = model.timed(module, inputs)
print(result.shape, result.flatten()[0].item())
