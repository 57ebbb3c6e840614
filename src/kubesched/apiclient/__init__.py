"""A client of the API server: credentials, requests, lists and watches."""
