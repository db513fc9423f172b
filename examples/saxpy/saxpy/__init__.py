import torch

from . import _C  # noqa: F401 - registers the operator

saxpy = torch.ops.saxpy.saxpy
