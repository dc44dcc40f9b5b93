import sys

from mcp_agents.cli import main

sys.exit(main())
