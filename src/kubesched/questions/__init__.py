"""What can be asked of a cluster. Each answer is plain data that holds no scheduler."""
