from mcp_support.servers import own_data_folder  # noqa: F401
