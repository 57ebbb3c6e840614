"""A bare simulation's results, as `-o json` has them."""


def as_json(simulation):
    pods = simulation.pod_outcomes()
    evictions = sorted(simulation.outcomes.evictions.values(), key=lambda each: each.pod.key)
    return {
        "pods": [each.to_json() for each in pods],
        "preempted": [each.to_json() for each in evictions],
        "summary": {
            "scheduled": sum(each.placed for each in pods),
            "pending": sum(each.pending for each in pods),
        },
    }
