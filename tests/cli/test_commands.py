import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import feynkac

TABLE = "id,K,x,t,sigma\n007,11,9.5,0.5,0.3\nb,10,9,0,0.2\n"
AT = ["--at", "t=0.5", "--at", "x=9.5", "--at", "K=11"]
FIGURES = "scaled_error paper_error mean_error rms_error p99_error max_error time_step_bias reference_noise"


def test_help_does_not_import_jax():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "feynkac", "--help"], capture_output=True, text=True
    )
    assert "calibrate" in result.stdout
    assert "jax" not in result.stderr


@pytest.mark.parametrize("name", feynkac.list_problems())
def test_each_built_in_is_listed_and_can_be_copied(run, name):
    assert name in run("list").out
    assert run("show", name, "-o", "copy.toml").status == 0
    assert feynkac.load_problem("copy.toml").to_dict() == feynkac.load_problem(name).to_dict()


def test_train_saves_and_a_missed_target_exits_with_1(run):
    result = run("train", "heat-gaussian", "--set", "d=2", "-o", "m", "--time", 1, "--target", 1e-9, "--json")
    assert result.status == 1
    assert "misses the target" in result.err
    assert json.loads(result.out)["scaled_error"] == feynkac.load_model("m").accuracy.scaled_error
    assert json.loads(run("show", "m", "--json").out)["columns"] == ["t", "x_0", "x_1", "sigma"]
    row = run("eval", "m", "--at", "t=0", "--at", "x=0,0.1", "--at", "sigma=0", "--derivative", "x,x").rows[0]
    assert list(row)[4:] == ["u", "d2u_dx_0_dx_0", "d2u_dx_0_dx_1", "d2u_dx_1_dx_0", "d2u_dx_1_dx_1"]
    assert float(row["d2u_dx_0_dx_0"]) == pytest.approx(-2 * np.exp(-0.01))


def test_show_and_validate(run, put, put_file):
    shown = run("show", put_file).out
    assert str(put.accuracy) in shown
    Path("again.toml").write_text(shown.partition("Network:")[0])
    assert feynkac.load_problem("again.toml").to_dict() == put.problem.to_dict()
    record = json.loads(run("validate", put_file, "--json").out)
    for figures in (record, record["structured"]):
        assert {*FIGURES.split(), "upper_bound", "worst_points"} <= figures.keys()
    assert record["mean_error"] == pytest.approx(put.accuracy.mean_error, rel=0.2)
    assert record["mean_error"] != put.accuracy.mean_error


def test_eval_and_simulate_append_to_a_table(run, put, put_file):
    Path("in.csv").write_text(TABLE)
    result = run("eval", put_file, "in.csv", "--derivative", "x", "--derivative", "x,sigma", "--derivative", "x")
    first, second = result.rows
    assert list(first) == ["id", "K", "x", "t", "sigma", "u", "du_dx", "d2u_dx_dsigma"]
    assert (first["id"], second["u"]) == ("007", "1")
    assert float(first["u"]) == pytest.approx(put(t=0.5, x=9.5, sigma=0.3, K=11), abs=1e-5)

    assert "--prefix" in run("simulate", put_file, "-", stdin=result.out.encode()).err
    both = run("simulate", put_file, "--prefix", "mc_", "--tolerance", 1e-4, stdin=result.out.encode()).rows[0]
    assert float(both["mc_u"]) == pytest.approx(float(both["u"]), abs=2e-3)
    assert 0 < float(both["mc_stderr"]) < 1e-4


def test_rows_outside_the_box(run, put_file):
    Path("in.csv").write_text("sigma\n0.3\n\n0.8\n")
    Path("out.csv").write_text("earlier")
    refused = run("eval", put_file, "in.csv", *AT, "-o", "out.csv")
    assert (refused.status, Path("out.csv").read_text()) == (2, "earlier")
    assert "in.csv, row 4: sigma = 0.8 is outside the trained range [0.1, 0.6]" in refused.err
    assert json.loads(run("eval", put_file, "in.csv", *AT, "--outside", "nan", "--json").out)["u"][1] is None
    assert float(run("eval", put_file, "in.csv", *AT, "--outside", "simulate").rows[1]["stderr"]) > 0


def test_calibrate_by_group(run, put, put_file):
    rows = [
        f"{day};{K};{put(t=0.5, x=9.5, K=K, sigma=s):.6f};0.001"
        for day, s in [("$a", 0.2), ("b", 0.4)]
        for K in (10, 11)
    ]
    Path("in.csv").write_text("\n".join(["Day;K;U;sd", *rows]).replace(".", ","))
    result = run("calibrate", put_file, "in.csv", *AT[:4], "--group", "day", "--json", "--plot", "fits.png")
    groups = json.loads(result.out)["groups"]
    assert "Fitting sigma" in result.err
    assert {day: fit["parameters"]["sigma"]["value"] for day, fit in groups.items()} == pytest.approx(
        {"$a": 0.2, "b": 0.4}, abs=1e-4
    )
    assert {"rmse", "rmse_simulated", "at_bounds", "unidentifiable"} <= groups["b"].keys()
    assert "No parameters" in run("calibrate", put_file, "in.csv", *AT[:4], "--plot", "fit.svg").out
    assert Path("fits.png").stat().st_size > 1000 < Path("fit.svg").stat().st_size


def test_uncertainty_and_sensitivity(run, put, put_file):
    Path("draws.csv").write_text("sigma\n0.2\n0.4\n")
    result = json.loads(
        run("uncertainty", put_file, *AT, "--vary", "sigma=samples(draws.csv)", "--json", "--plot", "u.png").out
    )
    ends = put(t=0.5, x=9.5, K=11, sigma=[0.2, 0.4])
    assert (result["mean"], result["sd"]) == pytest.approx((ends.mean(), ends.std()), abs=1e-4)
    assert put.accuracy.rms_error <= result["model_error"] < put.accuracy.max_error
    indices = json.loads(run("sensitivity", put_file, *AT[:2], "--json", "--plot", "s.pdf").out)["total"]
    assert max(indices, key=lambda name: indices[name]["value"]) == "K"
    assert Path("u.png").exists()
    assert Path("s.pdf").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train black-scholes-puts -o m", "did you mean black-scholes-put?"),
        ("train langevin -o no/folder/m", "cannot write no/folder/m"),
        ("train langevin -o .", "it is a folder"),
        ("train langevin -o m --set d", "NAME=VALUE"),
        ("train p.toml -o p.toml", "this command reads it"),
        ("eval langevin in.csv", "is a problem, not a model"),
        ("eval in.csv in.csv", "not a feynkac model file"),
        ("eval MODEL none.csv", "cannot read none.csv"),
        ("eval MODEL in.csv -o MODEL", "this command reads it"),
        ("eval MODEL --at t=1", "no value for x, sigma, K"),
        ("eval MODEL --at t=0,5", "decimal point"),
        ("eval MODEL in.csv --at t=1", "both in the table and given with --at"),
        ("eval MODEL in.csv --derivative y", "no input y"),
        ("eval MODEL in.csv --outside clip", "outside cannot be clip"),
        ("simulate langevin in.csv", "in.csv has no column q, p, friction"),
        ("simulate MODEL in.csv --paths 10 --tolerance 1", "not both"),
        ("plot MODEL --over x --compare truth -o a.png", "compare cannot be truth"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(run, put_file, arguments, cause):
    Path("in.csv").write_text(TABLE)
    Path("p.toml").write_text("")
    result = run(*arguments.replace("MODEL", str(put_file)).split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err
