import sys

from pycoll._tools.cli import main

sys.exit(main())
