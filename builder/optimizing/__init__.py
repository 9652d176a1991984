"""From a workload to the wheels that speed it up. `optimize.py` reads from top to bottom."""
