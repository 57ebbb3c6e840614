"""Replays the openb trace, a production GPU cluster, with its own arrival and end times.

    python -m benchmarks.openb FOLDER [--config FILE] [--every N] [--write DIRECTORY]

FOLDER holds the node list and a pod list of cluster-trace-gpu-v2023, from the repository
alibaba/clusterdata. The trace is offered for research and study, and is not shipped here.
A share of a GPU is rounded up to a whole one, and a wanted model becomes a node affinity.
"""

import argparse
import csv
import json
import tempfile
import time
from pathlib import Path

from kubesched.manifests import load
from kubesched.manifests.documents import API_VERSION
from kubesched.questions.comparison import measure
from kubesched.questions.configuration import read_config
from kubesched.questions.question import Question
from kubesched.report.comparison import figure_text
from kubesched.scheduler.collector import short_pauses
from kubesched.simulate.scenario import KIND, parse_scenario
from kubesched.simulate.simulation import Simulation

NODES = "openb_node_list_all_node.csv"
PODS = "openb_pod_list_gpuspec33.csv"
GPU, MODEL = "nvidia.com/gpu", "nvidia.com/gpu.product"


def read_rows(path):
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))
    except OSError as error:
        raise SystemExit(f"{path}: {error.strerror}. Give the trace's folder.") from error


def amounts(row, gpus):
    sizes = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}
    return sizes | ({GPU: gpus} if int(gpus) else {})


def node(row):
    labels = {"kubernetes.io/hostname": row["sn"]} | ({MODEL: row["model"]} if row["model"] else {})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": row["sn"], "labels": labels},
        "status": {"allocatable": amounts(row, row["gpu"]) | {"pods": "110"}},
    }


def pod(row):
    requests = amounts(row, row["num_gpu"])
    limits = {GPU: requests[GPU]} if GPU in requests else {}
    resources = {"requests": requests, "limits": limits}
    spec = {
        "containers": [{"name": "main", "image": "task", "resources": resources}],
        # The trace's end time is when the pod was gone.
        "terminationGracePeriodSeconds": 0,
    }
    if row["gpu_spec"]:
        models = {"key": MODEL, "operator": "In", "values": sorted(set(row["gpu_spec"].split("|")))}
        required = {"nodeSelectorTerms": [{"matchExpressions": [models]}]}
        spec["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
        }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": row["name"]}, "spec": spec}


def scenario(rows):
    events = []
    for row in rows:
        name = {"kind": "Pod", "name": row["name"]}
        events.append({"at": f"{row['creation_time']}s", "apply": pod(row)})
        events.append({"at": f"{row['deletion_time']}s", "delete": name})
    return {"apiVersion": API_VERSION, "kind": KIND, "events": events}


def replay(nodes_file, document, config_file, seed):
    config = read_config(config_file, ())
    with short_pauses(), Simulation(config, seed=seed) as simulation:
        events, manifests = parse_scenario(document, "the trace", load([nodes_file]))
        question = Question(manifests, events=events)
        started, cpu = time.perf_counter(), time.process_time()
        outcome, figures = measure(simulation, question)
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    print(f"{len(outcome.usage.names):,} nodes and {len(outcome.pod_outcomes):,} pods")
    print(f"{outcome.seconds / 86400:.1f} days replayed in {seconds:.1f} s ({cpu:.1f} s of CPU)")
    print(f"{sum(each.attempts for each in outcome.pod_outcomes):>10,}  attempts")
    unplaced = sum(each.node is None for each in outcome.pod_outcomes)
    print(f"{unplaced:>10,}  pods that ended with no node")
    for figure, value in figures.items():
        print(f"{figure_text(figure, value):>10}  {figure.label}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pods", default=PODS, help="which of the trace's pod lists to use")
    parser.add_argument("--config", help="a KubeSchedulerConfiguration")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--every", type=int, default=1, help="keep every Nth node, for pressure")
    parser.add_argument("--write", type=Path, help="only write nodes.json and scenario.json here")
    flags = parser.parse_args()
    nodes = [node(row) for row in read_rows(flags.folder / NODES)[:: flags.every]]
    document = scenario(read_rows(flags.folder / flags.pods))
    with tempfile.TemporaryDirectory() as scratch:
        folder = flags.write or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        listed = {"apiVersion": "v1", "kind": "List", "items": nodes}
        (folder / "nodes.json").write_text(json.dumps(listed))
        if flags.write:
            (folder / "scenario.json").write_text(json.dumps(document))
        else:
            replay(folder / "nodes.json", document, flags.config, flags.seed)


if __name__ == "__main__":
    main()
