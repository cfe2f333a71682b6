"""Small models as text, and ways to ask about them."""

import pytest

import gbndsl
from tests.oracles.edits import Text
from tests.oracles.networks import machine
from tests.support import SPECS

WORN = "evidence worn { X1 = 2, X2 = 2, X3 = 1 }\n"
MACHINE = str(Text(machine())) + WORN
MACHINE_BY_INTERCEPT = str(Text(machine(by_mean=False))) + WORN


def _declarations(name):
    lines = (SPECS / name).read_text("utf-8").splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith(("query", "assert", "scenario")))


COW = _declarations("cow.gbn")
CLINIC = _declarations("chest_clinic.gbn")
WEATHER = """
node Season [wet, dry, mild] { 0.5, 0.3, 0.2 }
node Sky [clear, grey, black] given Season {
  dry: 1, 0, 0
  else: 0.2, 0.6, 0.2
}
node Leak [yes, no] { 0.1, 0.9 }
node Damp [yes, no] given Sky, Leak noisy_or(yes) {
  Sky = black: 0.7
  Leak = yes: 0.9
  leak: 0.05
}
"""
PATIENTS = """
node Sex [female, male] { 0.5, 0.5 }
node Smoker [yes, no] { 0.2, 0.8 }
node Age { mean = 50, sd = 10 }
node Height given Sex {
  female: intercept = 165, sd = 6
  male: intercept = 178, sd = 7
}
node Pressure given Sex, Smoker {
  male, yes: intercept = 110, sd = 12
  else: intercept = 100, sd = 10
}
arc Age -> Pressure = 0.5
node Risk { intercept = 0, sd = 1 }
arc Pressure -> Risk = 0.1
"""


def ask(text, expression):
    return gbndsl.loads(text).query(expression)


def mistakes(text):
    with pytest.raises(gbndsl.GbnError) as caught:
        gbndsl.loads(text)
    return list(caught.value.diagnostics)


def refusal(text, expression):
    """The one mistake that a question on a sound file runs into."""
    spec = gbndsl.loads(text)
    with pytest.raises(gbndsl.GbnError) as caught:
        spec.query(expression)
    (diagnostic,) = caught.value.diagnostics
    return diagnostic
