"""All-or-nothing gangs, from the PodGroups of scheduler-plugins and of Volcano."""
