"""The plugins that weigh requests against what nodes have."""
