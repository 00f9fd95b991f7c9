"""Small agents that ship with the package."""
