"""The steps that need the world. Each is handed what it needs, and none knows the driver."""
