"""The offline edge: the same core on virtual time, against an API server in memory."""
