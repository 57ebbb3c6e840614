"""The four plugins that look at a pod's volumes."""
