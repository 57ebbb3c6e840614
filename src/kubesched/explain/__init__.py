"""One pod's decision as data, and the flight recorder: what a live scheduler needs of it too."""
