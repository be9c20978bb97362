import sys

from pycoll._cli import main

sys.exit(main())
