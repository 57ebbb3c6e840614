"""Why pods are pending or where they would land, with advice and what the cluster says."""
