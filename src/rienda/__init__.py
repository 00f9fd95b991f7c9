"""A runtime for AI agents whose tools have consequences."""
