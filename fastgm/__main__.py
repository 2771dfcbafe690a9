import sys

from fastgm.cli import main

sys.exit(main())
