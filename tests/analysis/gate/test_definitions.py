"""A changed definition never passes unseen, and a rewrite that means the same is no change."""

import math

import pytest
from pytest import approx

from tests.analysis.gate.support import on_target, waiver
from tests.support import gbnc

PARTS = "node A ~ normal(1, sd = 1)\nnode B ~ normal(2, sd = 1)\n"
SUM = PARTS + "node Total = A + B\n"
DOUBLED = PARTS + "node Total = A + 2 * B\n"
BILL = "node Bill ~ normal(Total, sd = 2)\n"
PUMPS = "for p in [a, b, c] { node Pump@p [failed, ok] { 0.1, 0.9 } }\n"
ALARM = "node Alarm [on, off] given Cooling {\n failed: 0.9, 0.1\n ok: 0.2, 0.8\n}\n"
ANY = "Pump@a = failed or Pump@b = failed or Pump@c = failed"
WIDE = ("--max-kl", "100")


def cooling(event, states="failed, ok"):
    return f"{PUMPS}node Cooling [{states}] when {event}\n"


def test_it_is_listed_with_its_formulas_and_how_it_moved(compare):
    file = compare(SUM, DOUBLED)
    (found,) = file["definitions"]
    assert (file["kl"], found["old"], found["new"], found["line"]) == (0, "A + B", "A + 2 * B", 3)
    moved = {"old mean": 3, "new mean": 5, "old sd": math.sqrt(2), "new sd": math.sqrt(5)}
    assert found["moved"] == approx(moved)
    for form in ("text", "markdown", "github", "html"):
        done = gbnc("diff", "old.gbn", "new.gbn", *WIDE, "--format", form)
        assert done.exit_code == 1 and "definition changed: Total" in done.output


def test_a_noisy_child_bears_the_cost(compare):
    file = compare(SUM + BILL, DOUBLED + BILL)
    assert file["by_node"] == {"Bill": approx((2**2 + 1) / (2 * 4))}
    assert [each["own_kl"] for each in file["changes"]] == [approx(5 / 8)]
    two, one = (cooling(f"at_least({k}, Pump@* = failed)") + ALARM for k in (2, 1))
    row = 0.2 * math.log(0.2 / 0.9) + 0.8 * math.log(0.8 / 0.1)
    assert compare(two, one)["kl"] == approx(3 * 0.1 * 0.9**2 * row)


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ("", 1),
        ("assert drift(Total) < 9", 0),
        ("assert drift(Total) < 0.01", 1),
        ("assert drift(Bill) < 9", 0),
        ("assert change(mean(Bill)) < 9", 0),
        ("assert ratio(sd(Total) / sd(A)) < 9", 0),
        ("assert drift(A) < 9", 1),
        ("assert drift(A | Bill = 1) < 9", 1),
        ("assert drift(Bill | do Total = 1) < 9", 1),
        ("assert mean(Total) < 99", 1),
        ("query drift(Total)", 1),
        ("node New ~ normal(Total, sd = 1)\nassert drift(New) < 9", 1),
    ],
)
def test_only_a_limit_that_can_see_it_lets_it_pass(compare, limit, status):
    compare(SUM + BILL, DOUBLED + BILL + limit, *WIDE, status=status)
    compare(SUM + BILL + "assert drift() < 100", DOUBLED + BILL + limit, status=status)


def test_an_accept_line_waives_one_formula(compare):
    line = waiver(compare(SUM, DOUBLED, *WIDE, status=1))
    compare(SUM, DOUBLED + line, *WIDE)
    compare(SUM, DOUBLED.replace("2 * B", "3 * B") + line, *WIDE, status=1)
    old, new, other = (cooling(f"at_least({k}, Pump@* = failed)") for k in (1, 2, 3))
    line = waiver(compare(old, new, *WIDE, status=1))
    compare(old, new + line, *WIDE)
    compare(old, other + line, *WIDE, status=1)


COSTS = "for i from 1 to {} {{ node C@i ~ normal(1, sd = 1) }}\nnode Total = sum(C@*)\n"
COUNT = cooling("at_least(k, Pump@* = failed)")
NOISY = PARTS + "node Total ~ normal(A + B, sd = 1)\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        [f"let k = {k}\n{PARTS}node Total = k * A" for k in (1, 2)],
        [COSTS.format(n) for n in (3, 4)],
        [f"let k = {k}\n{COUNT}" for k in (1, 2)],
        (cooling(ANY), cooling(ANY, "ok, failed")),
        (SUM, NOISY),
        (NOISY, SUM),
        (SUM, PARTS + "node Sub = 2 * B\nnode Total = A + Sub"),
        [f"{PUMPS}node Total = {cost} * (Pump@a = failed)" for cost in (5, 6)],
    ],
)
def test_every_way_to_change_one_fails(compare, old, new):
    file = compare(old, new, *WIDE, status=1)
    assert file["kl"] == 0 and len(file["definitions"]) == len(file["failures"]) == 1


def test_a_new_term_is_marginalised_out_of_a_noisy_child(compare):
    file = compare(COSTS.format(3) + BILL, COSTS.format(4) + BILL)
    assert file["kl"] == approx((4 / 5 - 1 + math.log(5 / 4) + 1 / 5) / 2)


def test_a_node_that_gains_noise_is_marginalised_out(compare):
    assert compare(SUM + BILL, NOISY + BILL)["kl"] == approx((4 / 5 - 1 + math.log(5 / 4)) / 2)


EXACT = "node Total { intercept = 0, variance = 0 }\narc A -> Total = 1\narc B -> Total = 1\n"
TABLE = "node Cooling [failed, ok] given Pump@a {\n failed: 1, 0\n ok: 0, 1\n}\n"
MANY = "for i from 1 to 60 { node P@i [y, n] { 0.1, 0.9 } }\nnode C [y, n] when "


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (SUM + BILL, PARTS + "node Total = B + A\n" + BILL),
        (SUM + BILL, PARTS + "let k = 2\nnode Total = (k * A + 2 * B) / k\n" + BILL),
        (SUM + BILL, PARTS + EXACT + BILL),
        (PARTS + EXACT + BILL, SUM + BILL),
        (SUM + "node T = A + B + 1", SUM + "node T = Total + 1"),
        (cooling(ANY) + ALARM, cooling("at_least(1, Pump@* = failed)") + ALARM),
        (cooling(ANY), cooling("at_least(3, Pump@* = ok)", "ok, failed")),
        (cooling("Pump@a = failed"), cooling("Pump@a = failed or Pump@a != ok and Pump@b = ok")),
        (cooling("Pump@a = failed") + ALARM, PUMPS + TABLE + ALARM),
        (MANY + "at_least(2, P@* = y)", MANY + "not at_least(59, P@* = n)"),
    ],
)
def test_a_rewrite_is_no_change(compare, old, new):
    file = compare(old, new, "--max-kl", "1e-12")
    assert not file["definitions"] and not any(each["own_kl"] for each in file["changes"])
    assert {each["kind"] for each in file["changes"]} <= {"states reordered"}


def test_a_subtotal_or_other_units_change_no_definition(compare):
    subtotal = PARTS + "node Sub = 2 * B\nnode Total = A + Sub\n"
    file = compare(DOUBLED + BILL, subtotal + BILL, "--max-kl", "1e-12")
    assert [each["kind"] for each in file["changes"]] == ["node added", "arc added"]
    cents = PARTS + "node Cents = 100 * (A + B)\nrenamed Total -> Cents scale 100"
    assert not compare(SUM, cents, "--max-kl", "0")["definitions"]


def test_an_infinite_kl_comes_with_a_limit_that_measures_it(compare):
    old = PARTS + EXACT
    file = compare(old, old.replace("intercept = 0", "intercept = 1"))
    assert "`assert drift(Total) < LIMIT`: it is 0.25." in " ".join(file["notes"])
    coin = "node Coin [h, t] {{ {} }}"
    file = compare(coin.format("0.9, 0.1"), coin.format("1, 0"))
    assert "`assert change(P(Coin = h)) < LIMIT`: it is 0.1." in " ".join(file["notes"])


def test_a_limit_in_an_importing_file_is_the_models(repo, start):
    start({"m.gbn": SUM, "copy.gbn": SUM, "l.gbn": 'import "m.gbn"\nassert drift(Total) < 9\n'})
    repo.write({"m.gbn": DOUBLED})
    repo.gate(*WIDE, status=0)
    repo.write({"copy.gbn": DOUBLED})
    assert [path for path, f in repo.gate(*WIDE, status=1).items() if f["failures"]] == ["copy.gbn"]


@pytest.mark.parametrize("where", ["base", "target", "work"])
def test_a_limit_on_all_nodes_stops_it_wherever_it_stands(repo, start, where):
    limit = {"l.gbn": 'import "m.gbn"\nassert drift() < 9\n'}
    start({"m.gbn": SUM} | (limit if where == "base" else {}))
    repo.write({"m.gbn": DOUBLED} | (limit if where == "work" else {}))
    if where == "target":
        on_target(repo, limit)
    files = repo.gate(status=1).values()
    assert {each for file in files for each in file["failures"]} == {"definition changed: Total"}


def test_a_definition_that_came_from_another_model_is_gated(repo, start):
    own = "node Z ~ normal(0, sd = 1)\nassert drift() < 9\n"
    start({"m.gbn": SUM, "big.gbn": own})
    repo.write({"m.gbn": DOUBLED, "big.gbn": 'import "m.gbn"\n' + own})
    assert repo.gate(status=1)["big.gbn"]["failures"] == ["definition changed: Total"]


def test_a_table_that_a_loop_reads_changes_a_definition(repo, start):
    text = PARTS + 'for r in "t.csv" { node T@r = r.rate * A }\nassert drift() < 9\n'
    start({"m.gbn": text, "t.csv": "name,rate\na,1\nb,2\n"})
    repo.edit("t.csv", "b,2", "b,3")
    assert repo.gate(status=1)["m.gbn"]["failures"] == ["definition changed: T@b"]


def test_an_edited_formula_is_shown_as_written(compare):
    text = "for t from 1 to 30 { node X@t ~ normal(0, sd = 1) }\nnode Total = %s\n"
    (found,) = compare(text % "sum(X@*)", text % "2 * sum(X@*)")["definitions"]
    assert (found["old"], found["new"]) == ("sum(X@*)", "2 * sum(X@*)")


@pytest.mark.parametrize(("limit", "status"), [("Bill | A = 1", 0), ("Bill | Total = 3", 1)])
def test_a_limit_that_observes_it_does_not_see_it(compare, limit, status):
    compare(*(f"{text}{BILL}assert drift({limit}) < 9\n" for text in (SUM, DOUBLED)))
    assert gbnc("diff", "old.gbn", "new.gbn", *WIDE).exit_code == status


def test_a_state_of_a_loop_is_listed_once(compare):
    more = PUMPS.replace("ok]", "ok, worn]").replace("0.9", "0.8, 0.1")
    for file, kind in (
        (compare(PUMPS, more), "added"),
        (compare(more, PUMPS, status=1), "removed"),
    ):
        assert [each["kind"] for each in file["changes"]].count(f"state {kind}") == 1
