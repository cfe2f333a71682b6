"""Networks of each kind whose numbers are formulas of `let`s, with the values left open."""

import gbndsl

GAUSSIAN = """
let a = {a}
let b = {b}
let c = {c}
let twice = 2 * a
node Root {{ mean = 3 * b, sd = c }}
node X@0 ~ normal(a * (Root - 10), variance = c^2 + 1)
for t from 1 to 3 {{
  node X@t ~ normal(b + twice * X@(t - 1) / t, sd = c)
  node Y@t ~ normal(X@t, variance = exp(b))
}}
node Held {{ mean = a - b, variance = c }}
arc X@2 -> Held = a * b
node Out ~ normal(Held - b * X@3, sd = 2)
"""
DISCRETE = """
let a = {a}
let b = {b}
let c = {c}
for p in [u, v] {{ node Pump@p [failed, ok] {{ a, 1 - a }} }}
node Load [low, mid, high] given Pump@u {{
  failed: a * b, (1 - a) * b, 1 - b
  else: c / 2, c / 2, 1 - c
}}
node Alarm [yes, no] given Pump@v, Load noisy_or(yes) {{
  Pump@v = failed: b
  Load = high: b * c
  leak: a / 10
}}
node Out [yes, no] given Alarm, Pump@u {{
  yes, failed: c, 1 - c
  else: a, 1 - a
}}
"""
MIXED = """
let a = {a}
let b = {b}
let c = {c}
node Mode [calm, rough, wild] {{ a / 2, a / 2, 1 - a }}
node Base ~ normal(b, sd = c)
node Swell ~ normal(a * Base + 4 * b * (Mode = wild), sd = if(Mode = calm, c, 2 * c))
node Gauge given Mode {{
  calm: intercept = b, variance = c
  else: intercept = 1, variance = 2
}}
arc Swell -> Gauge = c
node Out ~ normal(b * Swell, variance = a)
"""

# The text; a quantity, with its evidence to fill in; and some evidence.
KINDS = {
    "gaussian": (GAUSSIAN, "mean(Out{})", " | Y@1 = 1, Y@3 = -2"),
    "discrete": (DISCRETE, "P(Out = yes{})", " | Load = high"),
    "mixed": (MIXED, "P(Out > 1{})", " | Gauge = 1.5"),
}


def draw_values(generator):
    return {name: round(float(generator.uniform(0.15, 0.85)), 3) for name in "abc"}


def loaded(text, values, more=""):
    return gbndsl.loads(text.format(**values) + more)


def rows_of(answer):
    return {row["parameter"]: row for row in answer.to_dict()["rows"]}
