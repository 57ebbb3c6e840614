"""The live edge: the API server, and all other HTTP."""
