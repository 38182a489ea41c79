import sys

from taskyard_node.main import main

sys.exit(main())
