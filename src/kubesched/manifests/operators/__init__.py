"""Turns operators' kinds and CronJobs into built-in workloads, by rules that are data."""
