import pytest

from kubesched.framework.schema import API_VERSION, KIND
from kubesched.objects import InputError
from kubesched.scheduler.config import load_config
from tests.support.scripted import scripted

MINE = scripted("Mine", filter=None, score=0)


def load(**fields):
    return load_config({"apiVersion": API_VERSION, "kind": KIND} | fields, [MINE])


def profile(**plugins):
    return load(profiles=[{"plugins": plugins}]).profiles[0]


def refs(*names, **weights):
    return [{"name": name} for name in names] + [
        {"name": name, "weight": weight} for name, weight in weights.items()
    ]


def test_the_default_profile():
    default = profile()
    assert default.name == "default-scheduler"
    assert default.points["postFilter"] == ["DynamicResources", "DefaultPreemption"]
    assert default.points["filter"][:3] == ["NodeUnschedulable", "NodeName", "TaintToleration"]
    assert {name: weight for name, weight in default.weights.items() if weight != 1} == {
        "TaintToleration": 3,
        "NodeAffinity": 2,
        "PodTopologySpread": 2,
        "InterPodAffinity": 2,
    }


def test_a_default_that_is_enabled_again_keeps_its_place_and_loses_its_weight():
    changed = profile(multiPoint={"enabled": refs("Mine", "TaintToleration")})
    assert changed.points["filter"] == [*profile().points["filter"], "Mine"]
    assert changed.weights["TaintToleration"] == 1


def test_a_default_that_is_disabled_and_enabled_goes_last():
    both = {"disabled": refs("NodeName"), "enabled": refs("NodeName")}
    assert profile(multiPoint=both).points["filter"][-1] == "NodeName"


def test_at_a_point_its_own_list_reorders_and_appends():
    order = profile(filter={"enabled": refs("Mine", "NodePorts"), "disabled": refs("NodeName")})
    filters = order.points["filter"]
    assert (filters[0], filters[-1]) == ("NodePorts", "Mine")
    assert "NodeName" not in filters


def test_the_weight_at_score_wins():
    changed = profile(
        multiPoint={"enabled": refs(Mine=5)},
        score={"enabled": refs(Mine=7), "disabled": refs("*")},
    )
    assert (changed.points["score"], changed.weights["Mine"]) == (["Mine"], 7)


@pytest.mark.parametrize(
    ("names", "lease"),
    [([], "kube-scheduler"), (["a", "default-scheduler"], "kube-scheduler"), (["a", "b"], "a")],
)
def test_only_a_stand_in_takes_kube_scheduler_s_lease(names, lease):
    config = load(profiles=[{"schedulerName": name} for name in names])
    assert config.document.leader_election.resource_name == lease


def test_all_faults_are_reported_at_once_by_field_path():
    fit = {"scoringStrategy": {"type": "MostAllocated", "resources": refs(cpu=500)}}
    with pytest.raises(InputError) as caught:
        load(
            paralelism=2,
            percentageOfNodesToScore=101,
            podInitialBackoffSeconds=20,
            leaderElection={"leaseDuration": "5s", "leaderElect": "yes"},
            extenders=[{"urlPrefix": "http://a", "bindVerb": "b", "prioritizeVerb": "p"}] * 2,
            profiles=[
                {
                    "schedulerName": "a",
                    "plugins": {
                        "multiPoint": {"disabled": refs("DefaultBinder", "PrioritySort")},
                        "filter": {"enabled": refs("NodeNam", "ImageLocality", "Mine", "Mine")},
                    },
                    "pluginConfig": [{"name": "NodeResourcesFit", "args": fit}] * 2,
                },
                {"schedulerName": "a"},
                {},
            ],
        )
    faults = [line.strip() for line in str(caught.value).splitlines()[1:]]
    assert sorted(fault.split(": ")[0] for fault in faults) == [
        "extenders",
        "extenders[0].weight",
        "extenders[1].weight",
        "leaderElection.leaderElect",
        "leaderElection.leaseDuration",
        "paralelism",
        "percentageOfNodesToScore",
        "podMaxBackoffSeconds",
        "profiles",
        "profiles[0].pluginConfig[0].args.scoringStrategy.resources[0].weight",
        "profiles[0].pluginConfig[1]",
        "profiles[0].plugins.bind",
        "profiles[0].plugins.filter.enabled[0]",
        "profiles[0].plugins.filter.enabled[1]",
        "profiles[0].plugins.filter.enabled[3]",
        "profiles[0].plugins.queueSort",
        "profiles[2].schedulerName",
    ]
    assert "paralelism: unknown field. Did you mean parallelism?" in faults


def test_what_has_no_effect_is_warned_about():
    section = {
        "plugins": {"score": {"disabled": refs("ImageLocalty")}},
        "pluginConfig": [{"name": "Nobody"}],
    }
    warnings = "\n".join(load(profiles=[section]).warnings)
    assert "disables nothing. Did you mean ImageLocality?" in warnings
    assert "there is no plugin 'Nobody'" in warnings
    assert "no profile enables the plugin Mine" in warnings


def test_extension_points_are_checked_as_fields_are():
    with pytest.raises(InputError) as caught:
        profile(prefilter={}, score=[], bind={"enable": []})
    assert sorted(line.strip() for line in str(caught.value).splitlines()[1:]) == [
        "profiles[0].plugins.bind.enable: unknown field. Did you mean enabled?",
        "profiles[0].plugins.prefilter: unknown field. Did you mean preFilter?",
        "profiles[0].plugins.score: must be a mapping, not []",
    ]


def test_an_older_api_version_is_refused():
    with pytest.raises(InputError, match=f"apiVersion: must be {API_VERSION}"):
        load(apiVersion=f"{API_VERSION}beta3")


def test_a_negative_weight_is_refused():
    with pytest.raises(InputError, match=r"score.enabled\[0\].weight: must be from 1"):
        profile(score={"enabled": refs(NodeResourcesFit=-1)})


def test_empty_values_mean_the_defaults():
    ignored = {"managedResources": [{"name": "a.io/b", "ignoredByScheduler": True}]}
    config = load(leaderElection={"leaseDuration": "0s", "resourceLock": ""}, extenders=[ignored])
    assert config.document.leader_election == load().document.leader_election
