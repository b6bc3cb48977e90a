import sys

from washout.cli import main

sys.exit(main())
