"""What an agent offers its model: its tools, skills and sub-agents, and the built-in tools."""
