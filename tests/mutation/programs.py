"""The example models with extreme numbers, and random evidence, scenarios and questions on them."""

import re
from functools import cache

import gbndsl
from gbndsl.model.kinds import kind_of
from tests.support import SPECS

EXAMPLES = ("machine", "cold_chain", "cow", "chest_clinic", "diagnosis", "clinical")
SIZES = ("0", "1e-320", "1e-300", "1e-150", "1e-17", "1e17", "1e150", "1e300", "1.7e308")
CHANCES = ("0", "1", "0.5", "0.1", "1e-320", "1e-200", "1e-17", "0.9999999999999999")
_NUMBER = re.compile(r"(?<=[=:] )-?[\d.]+(?=,? (?:sd|variance|\}|#)|$)", re.MULTILINE)
_ROW = re.compile(r"(?<=[{:] )[\d.]+, [\d.]+(?= \}|$)", re.MULTILINE)


@cache
def example(name):
    """The declarations alone, and their network."""
    text = re.split(r"(?m)^(?:evidence|scenario)", (SPECS / f"{name}.gbn").read_text("utf-8"))[0]
    return text, gbndsl.loads(text).program.model


class Writer:
    """Writes about one example. Most of what it writes is valid, so that it reaches an engine."""

    def __init__(self, generator):
        self.generator, self.pick = generator, generator.choice
        self.text, self.model = example(self.pick(EXAMPLES))
        self.wildness = self.pick((0.05, 0.2, 0.5))
        self.states = {name: self.model.states_of(at) for at, name in enumerate(self.model.names)}
        self.gaussian = [name for name, states in self.states.items() if not states]

    def is_wild(self):
        return self.generator.random() < self.wildness

    def size(self):
        return self.pick(SIZES if self.is_wild() else ("1", "0.5", "3"))

    def number(self):
        return self.pick(("", "-")) + self.size()

    def several(self, make, most=3):
        return [make() for _ in range(self.generator.randint(1, most))]

    def node(self):
        return self.pick(self.model.names)

    def nodes(self):
        return ", ".join(dict.fromkeys(self.several(self.node)))

    def declarations(self):
        def row(match):
            rows = ("0, 1", "1, 0", "1e-320, 1", "1, 1e-200", "1e-17, 1", "0.5, 0.5")
            return self.pick(rows) if self.is_wild() else match[0]

        def number(match):
            before = match.string[: match.start()]
            if not self.is_wild():
                return match[0]
            if before.endswith(": ") and not self.gaussian:
                return self.pick(CHANCES)
            sign = "" if before.endswith(("sd = ", "variance = ")) else self.pick(("", "-"))
            return sign + self.pick(SIZES[:1] * 2 + SIZES[3:7] * 3 + SIZES[1:])

        return _NUMBER.sub(number, _ROW.sub(row, self.text))

    def finding(self, name):
        states = self.states[name]
        exact = f"{name} = {self.pick(states) if states else self.number()}"
        weights = ", ".join(self.size() for _ in states)
        soft = f"{name} likelihood [{weights}]" if states else f"{exact} sd {self.size()}"
        return self.pick((exact, exact, soft, f"do {exact}"))

    def findings(self):
        return ", ".join(map(self.finding, dict.fromkeys(self.several(self.node))))

    def event(self):
        def one():
            name = self.node()
            if self.states[name]:
                return f"{name} {self.pick(('=', '!='))} {self.pick(self.states[name])}"
            return f"{name} {self.pick('<>')} {self.number()}"

        return self.pick((" and ", " or ")).join(self.several(one, 2))

    def arc(self):
        dag, names = self.model.dag, self.model.names
        at = self.generator.randrange(len(dag.parents))
        return names[dag.parents[at]], names[dag.children[at]]

    def edit(self):
        name, (parent, child) = self.node(), self.arc()
        numeric = parent in self.gaussian
        if self.generator.random() < 0.3:
            refit = " refit" * (not numeric or self.pick((0, 1)))
            return f"{self.pick(('remove', 'remove', 'reverse'))} arc {parent} -> {child}{refit}"
        if self.states[name]:
            parents = self.model.dag.parents[self.model.dag.arcs_into(self.model.node(name))]
            family = [name, *(self.model.names[each] for each in parents)]
            own, *given = (f"{each} = {self.pick(self.states[each])}" for each in family)
            target = f"P({own}{' | ' * bool(given)}{', '.join(given)})"
            return f"set {target} = {self.pick(CHANCES)}"
        if self.pick((0, 1)):
            target, value = f"{self.pick(('sd', 'variance'))} {name}", self.size
        else:
            targets = [f"intercept {name}", *[f"arc {parent} -> {child}"] * numeric]
            target, value = self.pick(targets), self.number
        verb = self.pick(("set {} =", "shift {} by", "scale {} by"))
        return f"{verb.format(target)} {value()}"

    def scenarios(self):
        text = "scenario s {{\n{}\n}}\n".format("\n".join(self.several(self.edit)))
        target = re.sub(r"^\w+ | (=|by) \S+$", "", edit := self.edit())
        if edit.startswith("s"):
            ends = (self.size(), self.size()) if "P(" not in edit else ("0", "1")
            edit = "vary {} from {} to {} steps 3".format(target, *ends)
        return f"{text}scenario g {{ {edit} }}\n"

    def question(self):
        given = self.pick(("", " | e", f" | {self.findings()}"))
        scenario, nodes, limit = self.pick("sssg"), self.nodes(), self.size()
        calls = [
            *(f"{name}({nodes}{given})" for name in ("posterior", "joint", "rank_arcs")),
            *(f"{name}({self.node()}{given})" for name in ("sensitivity", "information")),
            *(f"{name}({scenario}{given})" for name in ("kl", "jeffreys", "hellinger")),
            *("rank_arcs()", "log_evidence(e)", f"posterior({given})", f"imap({nodes})"),
            *(f"P({self.event()}{given})", f"kl({scenario}, {nodes}{given})"),
            *(f"tolerance({limit})", f"tolerance({limit}, {self.node()}{given})"),
            f"tune(P({self.event()}{given}) {self.pick(('<=', '>='))} {self.pick(CHANCES)})",
            f"sensitivity(P({self.event()}{given}))",
        ]
        if self.gaussian:
            one, other = self.pick(self.gaussian), self.pick(self.gaussian)
            calls += [f"{name}({one}{given})" for name in ("mean", "sd", "variance")]
            calls += [f"{name}({one}, {other}{given})" for name in ("covariance", "correlation")]
            calls += [f"tune({self.pick(('mean', 'sd'))}({one}{given}) <= {self.number()})"]
            only = "components({0}{2})" if kind_of(self.model) == "mixed" else "wasserstein({1}{2})"
            calls += [only.format(one, scenario, given)]
        else:
            calls += [f"mpe({given})", f"map({nodes}{given})", f"simulate(50, {nodes}{given})"]
        return self.pick(calls) + self.pick(("", "", "", " under s", " under g"))

    def program(self):
        return f"{self.declarations()}evidence e {{ {self.findings()} }}\n{self.scenarios()}"

    def table(self):
        """A few rows of data, some of their cells empty."""

        def cell(states):
            if self.is_wild() and self.pick((0, 1)):
                return ""
            if states:
                return self.pick(states)
            return self.number() if self.is_wild() else str(self.generator.randint(-99, 99))

        rows = [self.states, *(map(cell, self.states.values()) for _ in range(14))]
        return "".join(",".join(row) + "\n" for row in rows)


class LoopWriter:
    """Writes a short series and a fault tree, whose numbers are random formulas."""

    def __init__(self, generator):
        self.generator, self.pick = generator, generator.choice
        self.wildness = self.pick((0, 0.02, 0.1))

    def formula(self, *names, depth=2):
        """Positive, unless it is wild."""
        if self.generator.random() < self.wildness:
            return self.pick((*SIZES, "-1", "(a - a)", "log(0)", "Level@0", "unknown", "?"))
        if not depth:
            return self.pick(("1", "0.5", "3", "1/3", *names))
        forms = ("{}", "{} + {}", "{} * {}", "{} / ({})", "sqrt({})", "min({}, {})", "({})^2")
        parts = (self.formula(*names, depth=self.pick(range(depth))) for _ in range(2))
        return self.pick(forms).format(*parts)

    def program(self):
        def number():
            return self.formula("a", "b", "t")

        step = self.pick(
            (
                f"node Level@t ~ normal(({number()}) * Level@(t - 1), sd = {number()})",
                f"node Level@t = Level@(t - 1) - {number()}",
                f"node Level@t {{ intercept = {number()}, variance = {number()} }}\n"
                f"  arc Level@(t - 1) -> Level@t = {number()}",
            )
        )
        edit = self.pick(("set a =", "shift b by", "scale a by", "set sd Level@0 ="))
        return f"""let a = {self.formula(depth=0)}
let b = {self.formula("a")}
node Level@0 ~ normal({self.formula("a")}, variance = {self.formula("b")})
for t from 1 to 3 {{
  {step}
  node Flow@t ~ normal(Level@t, sd = {number()})
}}
for p in [x, y, z] {{ node Pump@p [failed, ok] {{ 1 / (1 + a), a / (1 + a) }} }}
node Down [yes, no] when at_least({self.pick("0123")}, Pump@* = failed)
node Cost = Flow@3 + ({self.formula("b")}) * (Down = yes)
evidence e {{ Flow@1 = {self.formula("a")}, Pump@x = failed }}
scenario s {{ {edit} {self.formula()} }}
"""

    def question(self):
        given = self.pick(("", " | e", " | Flow@2 = 1"))
        calls = (
            *("posterior(Level@*{})", "filter(Level@*{})", "P(Down = yes{})", "kl(s{})"),
            *("sensitivity(mean(Cost{}))", "mean(Cost{0}) under s / sd(Cost{0})", "mean(Cost{})"),
        )
        return self.pick(calls).format(given)
