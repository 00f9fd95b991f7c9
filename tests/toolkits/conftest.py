from postgres_server import postgres, postgres_url  # noqa: F401
