import sys

from callsites.cli.main import main

sys.exit(main())
