"""A script for the Python that a wheel is for, which may be as old as 3.7.

Its arguments: a file that gets a line for each module that was imported, then the modules. The line
names the module's features: its functions and classes, and its flags that are true.
"""

import importlib
import os
import sys

if __name__ == "__main__":
    with open(sys.argv[1], "w", buffering=1) as imported:  # noqa: PTH123
        for name in sys.argv[2:]:
            module = importlib.import_module(name)
            if sys.float_info.min / 2 == 0:
                sys.exit("it makes the whole process flush subnormal numbers to zero")
            items = vars(module).items()
            found = [key for key, value in items if value is True or callable(value)]
            print(*(ascii(f"{name}.{key}")[1:-1] for key in found), file=imported)
    os._exit(0)  # A module may have started a thread that never ends.
