import pickle

import pytest

import gbndsl
from gbndsl.compiler.checker import with_network
from gbndsl.compiler.loader import load_text
from gbndsl.compiler.program import Assertion
from gbndsl.inference import Inference
from tests.analysis.queries.support import MACHINE, PATIENTS, WEATHER, mistakes
from tests.support import calls_during

SOFT = "scenario soft { shift arc X2 -> X4 by -1 }\n"
GRID = "scenario grid { vary mean X1 from 0 to 1 steps 400 }\n"
TEXTS = {
    "gaussian": MACHINE + SOFT + GRID,
    "discrete": WEATHER + "scenario same {}\n",
    "mixed": PATIENTS,
}

# The line; what the caret marks; words of the message or its hint.
CASES = {
    "gaussian": """
evidence e { X9 = 1 } | X9 | there is no node X9
evidence e { x1 = 1 } | x1 | did you mean X1?
evidence e { X1 = high } | high | give a number
evidence e { X1 = 1, X1 = 2 } | X1 = 2 | two different values
evidence e { X1 = 1, do X1 = 1 } | do X1 = 1 | both observed and forced
evidence e { X1 = 1 sd -1 } | -1 | cannot be negative
evidence e { X1 = 1 sd 1e200 } | 1e200 | too large
evidence e { X1 likelihood [1, 2] } | X1 likelihood [1, 2] | no states to weigh
scenario s { set arc X1 -> X7 = 1 } | arc X1 -> X7 | the parents of X7 are X6
scenario s { remove arc X7 -> X6 } | remove arc X7 -> X6 | did you mean X6 -> X7?
scenario s { remove arc X6 -> X7, scale arc X6 -> X7 by 2 } | arc X6 -> X7 | there is no arc
scenario s { add arc X6 -> X7 = 2 } | add arc X6 -> X7 = 2 | set arc X6 -> X7
scenario s { add arc X1 -> X7 } | add arc X1 -> X7 | needs a coefficient
scenario s { add arc X1 -> X1 = 1 } | add arc X1 -> X1 = 1 | to itself
scenario s { add arc X7 -> X1 refit } | add arc X7 -> X1 refit | X1 -> X4 -> X6 -> X7 -> X1
scenario s { shift variance X1 by -3 } | shift variance X1 by -3 | variance of X1 at -2
scenario s { scale sd X5 by -1 } | scale sd X5 by -1 | sd of X5 at -2
scenario s { set sd X5 = 1e200 } | set sd X5 = 1e200 | too large
scenario s { set mean X1 = [1, 2] } | 1, 2 | cannot take a list
scenario s { set P(X1 = a) = 1 } | P(X1 = a) | X1 is Gaussian
scenario s { vary sd X1 from 1 to -1 steps 3 } | vary sd X1 from 1 to -1 steps 3 | at -1
scenario s { vary sd X1 from -2 to -1 steps 3 } | vary sd X1 from -2 to -1 steps 3 | at -2
scenario s { vary sd X1 from 1 to 2 steps 1 } | 1 | 2 or more
scenario s { vary sd X1 from 1 to 2 steps 2.5 } | 2.5 | whole number
scenario s extends grid { vary sd X1 from 1 to 2 steps 400 } | s | 160,000 points
scenario s extends sotf {} | sotf | did you mean soft?
scenario s extends s {} | s | extends itself
query postrior() | postrior | did you mean posterior?
query mean() | mean() | takes 1 argument, but has 0
query mean(X1, X2) | mean(X1, X2) | mean(NODE ¦ EVIDENCE)
query joint() | joint() | at least 1 argument
query posterior(X1, X1) | X1 | named twice
query posterior(worn) | worn | after a bar
query posterior(X1 = 2) | X1 = 2 | after a bar
query mean(X7 ¦ X1) | X1 | give its value
query mean(X7 ¦ soft) | soft | under soft
query mean(X7 ¦ wron) | wron | did you mean worn?
query mean(X7 ¦ worn, X1 = 3) | X1 = 3 | two different values
query mean(X7) under worn | worn | is evidence, but a scenario
query var(X7) | var | did you mean variance?
query P(X7 > X6) | X6 | declare their difference
query independent(X4, X5 ¦ worn) | worn | list the nodes that it observes
query kl(1) | 1 | a scenario is needed
query P(X7 = 1) | X7 = 1 | not an event
query P(X7) | X7 | an event is needed
query map(X1) | X1 | needs a discrete node
query simulate(100) | simulate | for discrete and mixed networks
query mpe(¦ worn) | mpe | this one is Gaussian
query independent(X1, X2 ¦ X3 = 1) | X3 = 1 | write the name alone
query independent(X1, X2 ¦ X1) | X1 | named twice
query imap(X1 ¦ worn) | worn | nothing after a bar
query tolerance(0) | 0 | above 0
query tune(X7) | X7 | a constraint is needed
query tune(kl(soft) < 1) | kl | cannot work on kl
query tune(P(X7 > 1) <= 5) | 5 | write 5% as 0.05
query X7 | X7 | posterior(X7)
query kl(soft) < 1 | kl(soft) < 1 | write `assert`
assert kl(soft) | kl(soft) | compare it with a limit
assert posterior() < 1 | posterior() < 1 | gives a table
assert independent(X1, X2) < 1 | independent(X1, X2) < 1 | true or false
assert kl(soft) == 1 | kl(soft) == 1 | needs `within`
assert kl(soft) == 1 within -1 | -1 | cannot be negative
assert kl(soft) != 1 | kl(soft) != 1 | cannot use !=
assert kl(soft) < 1 within 2 | 2 | only with ==
scenario s { add arc X1 -> X7 = 3 refit } | 3 | chooses the coefficient
assert not kl(soft) < 1 | not kl(soft) < 1 | turn the comparison round
assert sd(X1) < 1 and sd(X2) < 1 | sd(X1) < 1 and sd(X2) < 1 | a line of its own
assert drift(X9) < 1 | X9 | there is no node
assert drift() < 1 under soft | soft | takes no scenario
assert change(X7) < 1 | X7 | gives one number
assert ratio(mean(X7 ¦ wron)) < 1 | wron | did you mean worn?
assert change(kl(grid)) < 1 | kl(grid) | a grid
renamed Old -> X1 scale 0 | 0 | not a change of units
""",
    "discrete": """
evidence e { Season = wte } | wte | did you mean wet?
evidence e { Season = 1 sd 2 } | Season = 1 sd 2 | likelihood
evidence e { Leak likelihood [0, 0] } | Leak likelihood [0, 0] | rules out every state
evidence e { Leak likelihood [1, 2, 3] } | 1, 2, 3 | 2 states, but this gives 3
evidence e { Leak likelihood [1, -1] } | 1, -1 | cannot be negative
evidence e { Leak likelihood [yes = 1, yes = 2] } | yes | given twice
evidence e { Leak likelihood [0, 1], Leak = yes } | Leak = yes | contradictory
scenario s { set mean Leak = 1 } | mean Leak | is discrete
scenario s { set P(Leak = yes) = 1.5 } | set P(Leak = yes) = 1.5 | at 1.5
scenario s { set P(Leak = yes) = 0.5, set P(Leak = no) = 0.4 } | set P(Leak = no) = 0.4 | sum to 0.9
scenario s { set P(Leak) = [0.5, 0.6] } | set P(Leak) = [0.5, 0.6] | sum to 1.1
scenario s { shift P(Leak) by 0.1 } | shift P(Leak) by 0.1 | whole row
scenario s { set P(Sky = grey) = 0.1 } | P(Sky = grey) | give a state to Season
scenario s { set P(Sky = grey ¦ Leak = no) = 0.1 } | Leak | not a parent
scenario s { set P(Sky = grey ¦ Season = wet, Season = dry) = 0.1 } | Season | named twice
scenario s { set link P(Leak = yes) = 0.1 } | link P(Leak = yes) | has no links
scenario s { remove arc Season -> Sky } | remove arc Season -> Sky | needs `refit`
query wasserstein(same) | wasserstein | for Gaussian and mixed networks
query mean(Leak) | Leak | needs a Gaussian node
query P(Season > wet) | Season > wet | no order
query simulate(1e12) | 1e12 | the limit is
renamed Old -> Leak scale 2 | 2 | states have none
""",
    "mixed": """
scenario s { add arc Age -> Smoker refit } | add arc Age -> Smoker refit | cannot be a parent
scenario s { set arc Sex -> Height = 1 } | arc Sex -> Height | no coefficients
scenario s { set sd Height [Smoker = yes] = 1 } | Smoker | chosen by Sex
scenario s { add arc Height -> Age = 1 } | add arc Height -> Age = 1 | by its intercept
""",
}


def cases():
    for kind, lines in CASES.items():
        for line in lines.strip().splitlines():
            parts = [part.replace("¦", "|") for part in line.split(" | ")]
            yield pytest.param(kind, *parts, id=parts[0])


@pytest.mark.parametrize(("kind", "line", "marked", "words"), list(cases()))
def test_each_mistake_is_reported_once_at_its_place(kind, line, marked, words):
    (mistake,) = mistakes(TEXTS[kind] + line)
    assert mistake.span.text == marked
    assert mistake.hint
    assert words in f"{mistake.message} {mistake.hint}"


def test_one_run_finds_every_mistake():
    found = mistakes(
        MACHINE
        + """
        evidence e { A = 1, B = 2 }
        scenario unused { set mean C = 1, set arc D -> E = 1, set sd X1 = -1, remove arc X1 -> X2 }
        assert covariance(F, G | H, I = 1) under J == 1
        query P(K > 1 or L > 2)
        """
    )
    marked = [each.span.text for each in found]
    assert [text for text in marked if len(text) == 1] == list("ABCDEFGHIJKL")
    assert len(marked) == 15


@pytest.mark.parametrize(
    "lines",
    [
        "evidence e { X9 = 1 }\nquery mean(X7 | e)\nquery log_evidence(e, worn)",
        "scenario a { set sd X9 = 1 }\nscenario b extends a {}\nquery kl(b) under a",
        "scenario a extends b {}\nscenario b extends a {}\nscenario c extends a {}\nquery kl(c)",
        "scenario a { add arc X9 -> X7 = 1, scale arc X1 -> X7 by 2 }",
        "scenario a { remove arc X9 -> X7, add arc X7 -> X6 = 1 }",
        "node Y { mean = 1 }\nquery mean(Y | Y = 1)\nscenario a { shift variance Y by -5 }",
        "node Y { mean = = 1 }\nquery mean(Y)\nscenario a { add arc Y -> X1 = 1 }",
        "evidence e { X1 = = }\nquery mean(X7 | e)",
        "scenario a { set set }\nscenario b extends a {}\nquery kl(a)",
        "arc X7 -> X1 = 1\nscenario a { scale arc X7 -> X1 by 2, scale arc X6 -> X7 by 2 }",
        "arc X1 -> X7 = = 1\nscenario a { scale arc X1 -> X7 by 2 }",
        'import "missing.gbn"\nquery kl(elsewhere, Y | seen)',
    ],
)
def test_a_mistake_makes_no_follow_on_noise(lines):
    assert len(mistakes(MACHINE + lines)) == 1


def test_questions_are_checked_beside_a_broken_network():
    found = mistakes(MACHINE + "node Y { mean = 1, variance = -1 }\nquery mean(X9)")
    assert [each.span.text for each in found][1:] == ["X9"]


def test_a_conflict_names_both_places():
    (mistake,) = mistakes(MACHINE + "evidence fresh { X1 = 0 }\nquery mean(X7 | worn, fresh)")
    assert (mistake.span.text, mistake.related[0].span.text) == ("X1 = 0", "X1 = 2")


@pytest.mark.parametrize(
    "text",
    [
        MACHINE + "scenario s { reverse arc X6 -> X7 refit, set intercept X6 = 0 }",
        WEATHER + "scenario s { remove arc Season -> Sky refit, set P(Sky = grey) = 1 }",
        PATIENTS + "scenario s { remove arc Sex -> Pressure refit, set mean Risk = 1 }",
    ],
    ids=["gaussian", "discrete", "mixed"],
)
def test_checking_builds_no_engine(text):
    built = Inference.__init__.__code__
    assert built not in calls_during(lambda: gbndsl.loads(text))
    assert built in calls_during(lambda: gbndsl.loads(text).scenario("s"))


@pytest.mark.parametrize(
    "edits",
    [
        "vary P(Season = wet) from 0.6 to 0.7 steps 2, set P(Season = dry) = 0.5",
        "vary P(Season = wet) from 1.5 to 2 steps 2",
    ],
)
def test_an_edit_that_fails_at_both_ends_of_a_grid_is_one_mistake(edits):
    assert len(mistakes(f"{WEATHER}scenario g {{ {edits} }}\nscenario h extends g {{}}")) == 1


def test_a_loaded_question_is_bound():
    program = load_text(MACHINE + SOFT + "assert mean( X7|worn,X5=1/2 ) == 3 within 0.5 under soft")
    (question,) = program.questions
    assert question.text == "mean(X7 | worn, X5 = 1/2) under soft == 3 within 0.5"
    assert question.assertion == Assertion("==", 3, 0.5)
    request = question.request
    assert (request.arguments, request.evidence.observed) == ((6,), {0: 2, 1: 2, 2: 1, 4: 0.5})
    assert request.under is program.scenarios["soft"]


def test_statements_bind_to_another_network_by_name():
    nodes = {name: f"node {name} {{ mean = 0, sd = 1 }}\n" for name in "ABC"}
    program = load_text(
        "".join(nodes.values()) + "evidence e { A = 1 }\nquery sd(B | e)\nquery sd(C)"
    )
    fits, lacks = with_network(program, load_text(nodes["B"] + nodes["A"]).model).questions
    assert (fits.request.arguments, fits.request.evidence.observed) == ((0,), {1: 1})
    assert lacks.bound.reason == "there is no node C"


def test_a_copy_stays_bound_to_the_other_network():
    a, b = "node A { mean = 0, sd = 1 }\n", "node B { mean = 0, sd = 1 }\n"
    program = with_network(load_text(a + b + "evidence e { A = 1 }"), load_text(b + a).model)
    assert pickle.loads(pickle.dumps(program)).evidence["e"].evidence.observed == {1: 1}
