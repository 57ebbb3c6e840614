"""Results for people: text for a terminal, and HTML."""
