"""`workload.py SOURCES SEED` calls each generated launcher, from the files in SOURCES."""

import importlib
import sys
from random import Random

import torch
from kinds import generate

sys.path.insert(0, sys.argv[1])
torch.manual_seed(0)
torch.set_default_device("cuda")
for launcher in generate(int(sys.argv[2])):
    function = getattr(importlib.import_module(launcher.name), launcher.name)
    function(**launcher.build(launcher.sizes, Random(0), False))
