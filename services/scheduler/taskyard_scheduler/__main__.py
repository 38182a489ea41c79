import sys

from taskyard_scheduler.main import main

sys.exit(main())
