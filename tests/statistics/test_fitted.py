"""A fit keeps its posterior. The oracle is a normal mean with a normal prior, in closed form."""

import io
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import ppl

TEXT = """
    input x : real; var y : real; var High : bool; var Coin : bool
    param slope[1..1] ~ normal(0, 3); y ~ normal(slope[1] * x, 1)
    High := y > 2; Coin ~ bernoulli(0.25)
    query P(y | x = 10)
"""
X = np.array([0.5, -1, 1, 0.8, -0.6, 1.2, -0.9, 0.7, 1.1, -1.1, 0.9, -0.8])
Y = np.array([1.1, -0.4, 2.5, 0.2, -1.9, 1.0, 0.3, 1.6, 0.4, -2.2, 1.4, -0.1])
ROWS = pd.DataFrame({"x": X, "y": Y})


def posterior(kept=slice(None)):
    precision = 1 / 9 + X[kept] @ X[kept]
    return stats.norm(X[kept] @ Y[kept] / precision, precision**-0.5)


def predictive(x, kept=slice(None)):
    return stats.norm(posterior(kept).mean() * x, np.hypot(1, posterior(kept).std() * x))


@pytest.fixture(scope="module")
def fitted():
    return ppl.parse(TEXT).fit(ROWS)


@pytest.fixture(scope="module")
def folder(fitted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    fitted.save(folder / "m.fit")
    ROWS.to_csv(folder / "rows.csv", index=False)
    return folder


def test_queries_average_over_the_draws_in_another_process(folder):
    command = [sys.executable, "-m", "ppl", "run", folder / "m.fit", "--json"]
    (answer,) = json.loads(subprocess.check_output(command))
    assert answer["reliable"] and not answer["exact"]
    found = answer["summary"]["y"]
    assert (found["mean"], found["sd"]) == approx(
        (predictive(10).mean(), predictive(10).std()), rel=0.04
    )


def test_params_keep_their_names_and_evidence_moves_them(fitted):
    assert fitted.query("P(slope)")["slope[1]"]["sd"] == approx(posterior().std(), rel=0.04)
    moved = fitted.query("E(slope[1] | x = 2, y = 4)")
    assert float(moved) == approx((X @ Y + 8) / (1 / 9 + X @ X + 4), abs=0.03)
    with pytest.warns(ppl.UnreliableWarning):
        fitted.query("E(slope[1] | x = 30, y = 200)")


def test_what_no_param_touches_stays_exact(fitted):
    answer = fitted.query("P(Coin = true)")
    assert answer.exact and float(answer) == approx(0.25, rel=1e-12)
    with pytest.warns(ppl.PplWarning, match="draws of its fit"):
        assert not fitted.query("E(y | x = 1)", backend="exact").exact


def test_the_report_has_each_param(fitted):
    own = fitted.fit_report.parameters["slope[1]"]
    assert (own["q05"], own["q95"]) == approx(posterior().interval(0.9), abs=0.04)
    assert own["r_hat"] < 1.01 and own["ess"] > 1000
    assert "r_hat\nslope[1]" in str(fitted.fit_report)


def test_a_point_model_says_what_it_drops(fitted, tmp_path):
    with pytest.warns(ppl.PplWarning, match="drops the uncertainty"):
        fitted.save(tmp_path / "m.ppl")
    assert (tmp_path / "m.ppl").read_text().startswith("# This point model")
    (answer,) = ppl.load(tmp_path / "m.ppl").run()
    assert answer["sd"] == 1 and answer["mean"] == approx(predictive(10).mean(), rel=0.03)


def test_predictive_intervals(cli, folder):
    new = pd.DataFrame({"x": [0, 3, -10]})
    new.to_csv(folder / "new.csv", index=False)
    run = cli("predict", folder / "m.fit", folder / "new.csv", "--target", "y", "--interval", 0.8)
    found, right = pd.read_csv(io.StringIO(run.stdout)), predictive(new["x"].to_numpy())
    assert list(found) == ["x", "y_predicted", "y_sd", "y_low", "y_high"]
    assert found["y_sd"].to_numpy() == approx(right.std(), rel=0.06)
    ends = right.cdf(found[["y_low", "y_predicted", "y_high"]].to_numpy().T)
    assert ends == approx(np.tile([[0.1], [0.5], [0.9]], 3), abs=0.04)


@pytest.mark.parametrize(
    ("kind", "body", "peers"),
    [
        ("real", "normal(3 * A + x, 1)", [stats.norm(2), stats.norm(5)]),
        ("real", "gamma(1 + 4 * A, x)", [stats.gamma(1, scale=0.5), stats.gamma(5, scale=0.5)]),
        ("real", "student_t(2, 9 * A, x)", [stats.t(2, 0, 2), stats.t(2, 9, 2)]),
        ("count", "poisson(x + 30 * A)", [stats.poisson(2), stats.poisson(32)]),
    ],
)
def test_the_interval_of_a_point_model_is_exact(kind, body, peers):
    model = ppl.parse(
        f"input x : real; var A : bool; var y : {kind}; A ~ bernoulli(0.3); y ~ {body}"
    )
    found = model.predict(pd.DataFrame({"x": [2, 2], "A": [True, None]}), "y", interval=0.9)
    assert found.loc[0, ["y_low", "y_high"]].tolist() == approx(peers[1].interval(0.9), rel=1e-6)
    assert found["y_sd"][0] == approx(peers[1].std())
    for end, p in (("y_low", 0.05), ("y_high", 0.95)):
        below, at = (
            0.7 * peers[0].cdf(x) + 0.3 * peers[1].cdf(x)
            for x in found[end][1] + np.array([-1e-5, 1e-5])
        )
        assert below < p <= at


def test_an_interval_without_a_closed_form_is_sampled():
    model = ppl.parse("var a, y : real; a ~ normal(0, 1); y ~ lognormal(a, 1)")
    with pytest.warns(ppl.PplWarning, match="estimated by sampling"):
        found = model.predict(pd.DataFrame({"a": [np.nan]}), "y", interval=0.5, samples=40_000)
    assert found.loc[0, ["y_low", "y_high"]].tolist() == approx(
        stats.lognorm(2**0.5).interval(0.5), rel=0.04
    )


def test_scores_and_classes_average_over_the_draws(fitted):
    new = pd.DataFrame({"x": [4.0, -3.0], "y": [2.0, -4.0]})
    right = predictive(new["x"].to_numpy()).logpdf(new["y"]).sum()
    assert fitted.score(new).log_likelihood == approx(right, abs=0.08)
    with pytest.warns(ppl.PplWarning, match="estimated by sampling"):
        chance = fitted.posteriors(new[["x"]])["High=true"][0]
    assert chance == approx(predictive(4).sf(2), abs=0.02)


def test_each_sampled_row_has_its_own_draw_and_each_replicate_one(cli, fitted, folder):
    assert fitted.sample(8000, {"x": 10}, seed=1)["y"].std() == approx(
        predictive(10).std(), rel=0.05
    )
    cut = fitted.sample(4000, "x = 2, High", seed=1)["y"]
    assert cut.mean() == approx(predictive(2).expect(lb=2, conditional=True), abs=0.05)
    (folder / "two.csv").write_text("x,y\n10,\n-10,3\n")
    run = cli("sample", folder / "m.fit", "--like", folder / "two.csv", "-n", 3000, "--seed", 1)
    sets = pd.read_csv(io.StringIO(run.stdout))
    assert sets[["draw", "x"]][:3].to_numpy().tolist() == [[1, 10], [1, -10], [2, 10]]
    found, shared = np.cov(sets["y"].to_numpy().reshape(-1, 2).T)[0], 100 * posterior().var()
    assert found == approx([1 + shared, -shared], rel=0.1)


def test_prior_replicates_keep_to_the_observes():
    model = ppl.parse("""
        input x : real; var y : real; param m ~ normal(0, 1); y ~ normal(m, 1)
        var z : real; z ~ normal(0, 1); observe m > 0, z > x
    """)
    sets = model.sample(3000, like=pd.DataFrame({"x": [2.0]}), seed=1)
    assert sets["y"].mean() == approx((2 / np.pi) ** 0.5, abs=0.07)
    assert stats.kstest(sets["z"], stats.truncnorm(2, np.inf).cdf).pvalue > 1e-3


def test_leave_one_out_matches_the_closed_form(cli, folder):
    each = np.array([predictive(X[i], np.arange(12) != i).logpdf(Y[i]) for i in range(12)])
    found = json.loads(
        cli("score", folder / "m.fit", folder / "rows.csv", "--loo", "--json").stdout
    )
    assert found["elpd_loo"] == approx(each.sum(), abs=0.08)
    assert found["elpd_se"] == approx((12 * each.var()) ** 0.5, rel=0.03)
    assert found["pareto_k"] < 0.7 and found["log_likelihood"] > found["elpd_loo"] + 0.5


def test_leave_one_out_needs_the_rows_of_the_fit(fitted):
    assert fitted.score(ROWS[::-1], loo=True).elpd_loo == approx(
        fitted.score(ROWS, loo=True).elpd_loo
    )
    with pytest.raises(ppl.DataError, match="not the rows that the model was fitted to"):
        fitted.score(ROWS.assign(y=Y + 0.001), loo=True)
    with pytest.raises(ppl.QueryError, match="needs draws"):
        ppl.parse(str(fitted)).score(ROWS, loo=True)


def test_the_groups_for_arviz(fitted, folder):
    tree = fitted.to_arviz()
    assert tree.posterior["slope"].dims == ("chain", "draw", "slope_dim_0")
    assert list(tree.posterior.data_vars) == ["slope"] and tree.posterior["slope[1]"].shape == (
        4,
        2500,
    )
    slopes = tree.posterior["slope"].to_numpy()
    assert tree.log_likelihood["y"].to_numpy() == approx(stats.norm.logpdf(Y, slopes * X))
    errors = tree.posterior_predictive["y"].to_numpy() - slopes * X
    assert (errors.mean(), errors.std()) == approx((0, 1), abs=0.015)
    assert tree.observed_data["y"].to_numpy() == approx(Y)
    assert not tree.sample_stats["diverging"].any()
    assert (tree.sample_stats["energy"] >= -tree.sample_stats["lp"] - 1e-9).all()
    loaded = ppl.load(folder / "m.fit")
    assert set(loaded.to_arviz().children) == {"posterior", "sample_stats"}
    with pytest.raises(ppl.QueryError, match="no data to take the weights from"):
        loaded.to_arviz(weights="n")
    assert loaded.to_arviz(ROWS).log_likelihood.equals(tree.log_likelihood)


@pytest.mark.slow
def test_leave_one_out_matches_arviz(models):
    from arviz_stats import loo, summary

    model, data = ppl.load(models / "varying_intercepts.ppl"), models / "varying_intercepts.csv"
    tree = model.query("P(level)", data=data).to_arviz()
    ours, theirs = model.score(data, loo=True), loo(tree, pointwise=True)
    assert (ours.elpd_loo, ours.elpd_se) == approx((theirs.elpd, theirs.se), abs=0.05)
    assert ours.pareto_k == approx(float(theirs.pareto_k.max()), abs=0.08)
    assert tree.posterior["level"].dims[-1] == "farm" and "level[A]" in summary(tree).index


@pytest.mark.slow
def test_a_row_that_decides_the_fit_is_flagged():
    rows = pd.DataFrame({"x": [0.1, 0.1, 50], "y": [0, 0, 60]})
    with pytest.warns(ppl.UnreliableWarning, match="Row 3 .* Pareto k above"):
        ppl.parse(TEXT).score(rows, loo=True, samples=20_000)


@pytest.mark.slow
def test_a_fit_file_keeps_the_uncertainty_of_a_regression(cli, folder):
    (folder / "open.ppl").write_text("input x : real; var y : real; y | x ~ ?")
    assert (
        cli("fit", folder / "open.ppl", folder / "rows.csv", "-o", folder / "open.fit").exit_code
        == 0
    )
    far = ppl.load(folder / "open.fit").query("P(y | x = 30)")
    assert far["sd"] == approx(30 * stats.linregress(X, Y).stderr * (10 / 7) ** 0.5, rel=0.15)
    point = ppl.parse(TEXT).fit(ROWS, point=True).query("P(y | x = 10)")
    assert point.exact and point["sd"] == 1


def test_plots(cli, fitted, folder):
    assert "slope[1]" in fitted.forest()._repr_html_()
    assert "slope" in fitted.draw("P(y | x = 1)")._repr_html_()
    assert cli("draw", folder / "m.fit", "--forest", "-o", folder / "forest.svg").exit_code == 0
    assert "median" in (folder / "forest.svg").read_text()
    like = "--like", folder / "rows.csv", "-n", 20, "-o", folder / "check.svg"
    assert cli("sample", folder / "m.fit", *like).exit_code == 0
    assert "20 data sets from the posterior" in (folder / "check.svg").read_text()


def test_a_fitted_model_survives_pickling_and_saving(fitted, folder):
    again = pickle.loads(pickle.dumps(ppl.load(folder / "m.fit")))
    assert again.run()[0].summary == fitted.run()[0].summary
    again.save(folder / "again.fit")
    assert (folder / "again.fit").read_bytes() == (folder / "m.fit").read_bytes()


def array_bytes(array):
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=True)
    return stream.getvalue()


class Payload:
    def __reduce__(self):
        return pytest.fail, ("a pickle was run",)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("fit.json", lambda old: old.replace(b'"format": 1', b'"format": 2'), "newer ppl"),
        ("fit.json", lambda old: old[:40], "damaged"),
        ("fit.json", lambda old: b"[]", "damaged"),
        ("fit.json", lambda old: b'{"format": 1}', "damaged"),
        ("fit.json", lambda old: old.replace(b'"slope"', b'"other"'), "damaged"),
        ("model.ppl", lambda old: old.replace(b"1..1", b"1..2"), "do not fit the model"),
        ("model.ppl", lambda old: old[:30], "damaged"),
        ("draws/0.npy", lambda old: None, "damaged"),
        ("draws/0.npy", lambda old: old[:-8], "damaged"),
        ("draws/0.npy", lambda old: array_bytes(np.full((4, 2500, 1), np.nan)), "do not fit"),
        ("draws/0.npy", lambda old: array_bytes(np.array([Payload()])), "damaged"),
    ],
)
def test_a_changed_file_is_refused(folder, tmp_path, name, change, words):
    with zipfile.ZipFile(folder / "m.fit") as old, zipfile.ZipFile(tmp_path / "m.fit", "w") as new:
        for entry in old.namelist():
            if (
                content := change(old.read(entry)) if entry == name else old.read(entry)
            ) is not None:
                new.writestr(entry, content)
    with pytest.raises(ppl.ModelError, match=words):
        ppl.load(tmp_path / "m.fit")


def test_no_cut_or_flipped_byte_goes_unnoticed(fitted, folder, tmp_path):
    whole, random = (folder / "m.fit").read_bytes(), np.random.default_rng(0)
    places = [*random.integers(len(whole), size=20), *random.integers(-700, 1500, size=150)]
    places += range(header := whole.index(b"{'descr'"), header + 70)
    flipped = (whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at:][1:] for at in places)
    for content in (b"", TEXT.encode(), whole[:100], whole[:-30], *flipped):
        (tmp_path / "m.fit").write_bytes(content)
        try:
            loaded = ppl.load(tmp_path / "m.fit")
        except ppl.PplError:
            continue
        loaded.save(tmp_path / "again.fit")  # the byte was one that zip does not use
        assert (tmp_path / "again.fit").read_bytes() == whole


@pytest.mark.slow
def test_a_fit_is_fitted_again_from_its_priors(fitted):
    with pytest.warns(ppl.PplWarning, match="afresh"):
        found, right = fitted.fit(ROWS[:4]).query("P(slope[1])"), posterior(slice(4))
    assert (found["mean"], found["sd"]) == approx((right.mean(), right.std()), abs=0.04)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppl.PplWarning")
def test_the_folds_of_a_fit_have_not_seen_their_rows(fitted):
    one, other = (model.score(ROWS, folds=2) for model in (fitted, ppl.parse(TEXT)))
    assert one.log_likelihood == approx(other.log_likelihood)


@pytest.mark.parametrize("y", [Y[::-1], -Y])
def test_the_rows_of_a_fit_are_known_by_their_signs_and_pairings(fitted, y):
    assert fitted.score(ROWS[::-1], loo=True).rows == len(ROWS)
    with pytest.raises(ppl.DataError, match="not the rows"):
        fitted.score(ROWS.assign(y=y), loo=True)


@pytest.mark.parametrize("data", [ROWS, None])
def test_a_total_points_to_the_model_that_is_not_fitted(fitted, data):
    with pytest.raises(ppl.PplError, match="model that is not fitted"):
        fitted.query("E(total(y))", data=data)


def test_the_end_of_a_count_is_never_minus_zero():
    model = ppl.parse("input rate : real; var n : count; n ~ poisson(rate)")
    found = model.predict(pd.DataFrame({"rate": np.linspace(0.1, 4, 40)}), "n", interval=0.9)
    assert not np.signbit(found["n_low"]).any()
