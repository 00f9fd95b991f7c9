"""Bedrock, Vertex and Azure: other addresses and credentials for the same adapters."""
