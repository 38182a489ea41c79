import sys

from taskyard_gateway.main import main

sys.exit(main())
