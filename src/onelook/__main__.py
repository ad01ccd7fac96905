import sys

from onelook.cli.main import main

sys.exit(main())
