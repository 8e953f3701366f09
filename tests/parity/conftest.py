import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "bench"))  # For the models' shapes.

# These models are small, and PyTorch's threads would spin against the ranks of the next job.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
