"""Extension points and the code that runs them. Plugins get these names from `kubesched`."""
