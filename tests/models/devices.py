import pytest
import torch

CPU = torch.device("cpu")
DEVICES = [CPU, *([torch.device("cuda")] if torch.cuda.is_available() else [])]
needs_gpu = pytest.mark.skipif(len(DEVICES) == 1, reason="there is no GPU")
