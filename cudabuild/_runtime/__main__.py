"""The processes that we start ourselves: `python -IS _runtime ROLE`, a module of `execute`."""

import os
import sys
from importlib import import_module

if __name__ == "__main__":
    # As a package of its own, so that nothing else of cudabuild is imported.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    sys.exit(import_module(f"_runtime.execute.{sys.argv[1]}").main())
