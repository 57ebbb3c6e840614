"""Plans: which nodes can go, and which to buy. A model proposes, and the scheduler decides."""
