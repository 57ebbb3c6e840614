import sys

from benchmarks import fgd, openb


def test_each_policy_runs_and_packing_beats_chance(tmp_path, monkeypatch, capsys):
    nodes = ["sn,cpu_milli,memory_mib,gpu,model", *(f"n{n},64000,9000,4,T4" for n in range(52))]
    sizes = ["1,500,", "1,1000,T4", "0,0,"] * 120
    pods = ["name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec", *(f"p,1,1,{s}" for s in sizes)]
    (tmp_path / openb.NODES).write_text("\n".join(nodes))
    (tmp_path / openb.PODS).write_text("\n".join(pods))
    monkeypatch.setattr(sys, "argv", ["fgd", str(tmp_path), "--seeds", "1", "--lists", "gpuspec33"])
    fgd.main()
    lines = [line.partition(" at 100%: ") for line in capsys.readouterr().out.splitlines()]
    means = {name.split(" ", 1)[1]: float(rest.split()[0]) for name, _, rest in lines if rest}
    assert means["Random"] < min(means["BestFit"], means["FGD"], means["GpuPacking"])
    assert abs(means["GpuPacking"] - means["FGD"] - means["GpuPacking less FGD"]) < 0.02
