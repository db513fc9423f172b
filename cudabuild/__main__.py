"""`python -m cudabuild`, or `python PATH/TO/cudabuild` from a Python that has not installed it."""

import os
import sys

if not __package__:
    sys.path[0] = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

from cudabuild import main

sys.exit(main())
