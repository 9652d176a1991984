import sys

from tierwheel.cli import main

sys.exit(main())
