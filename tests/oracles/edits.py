"""A Gaussian network as the text that declares it, edited as a person would with a calculator."""

import numpy as np


class Text:
    def __init__(self, model):
        self.names = list(model.names)
        self.nodes = [
            {
                "mean" if model.gaussian.by_mean[node] else "intercept": float(
                    model.gaussian.locations[node]
                ),
                "sd" if model.gaussian.by_sd[node] else "variance": float(
                    model.gaussian.spreads[node]
                ),
            }
            for node in range(len(model))
        ]
        ends = zip(model.dag.parents.tolist(), model.dag.children.tolist(), strict=True)
        self.arcs = dict(zip(ends, model.gaussian.coefficients.tolist(), strict=True))

    def __str__(self):
        nodes = [
            f"node {name} {{ {', '.join(f'{key} = {value!r}' for key, value in node.items())} }}"
            for name, node in zip(self.names, self.nodes, strict=True)
        ]
        arcs = [f"arc {self.arc(*ends)} = {value!r}" for ends, value in self.arcs.items()]
        return "\n".join([*nodes, *arcs, ""])

    def arc(self, parent, child):
        return f"{self.names[parent]} -> {self.names[child]}"

    def matrix(self):
        matrix = np.zeros((len(self.names),) * 2)
        for ends, value in self.arcs.items():
            matrix[ends] = value
        return matrix

    def moments(self):
        identity, matrix = np.eye(len(self.names)), self.matrix()
        by_intercept = np.array(["intercept" in node for node in self.nodes])
        stated = [node.get("mean", node.get("intercept")) for node in self.nodes]
        means = np.linalg.solve(identity - (matrix * by_intercept).T, stated)
        spread = np.linalg.inv(identity - matrix)
        variances = [node.get("variance", node.get("sd", 0) ** 2) for node in self.nodes]
        return means, spread.T @ np.diag(variances) @ spread

    def read(self, node, key):
        declared = self.nodes[node]
        if key in declared:
            return declared[key]
        if key in ("sd", "variance"):
            return declared["variance"] ** 0.5 if key == "sd" else declared["sd"] ** 2
        means = self.moments()[0]
        return float(means[node] - (key == "intercept") * self.matrix()[:, node] @ means)

    def write(self, node, key, value):
        declared = self.nodes[node]
        if key in declared:
            declared[key] = value
        elif key in ("sd", "variance"):
            declared.update({"variance": value**2} if key == "sd" else {"sd": value**0.5})
        else:
            declared["mean" if key == "intercept" else "intercept"] += value - self.read(node, key)

    def refit(self, families):
        means, sigma = self.moments()
        for node, parents in families.items():
            slopes = np.linalg.solve(sigma[np.ix_(parents, parents)], sigma[parents, node])
            self.arcs = {ends: value for ends, value in self.arcs.items() if ends[1] != node}
            self.arcs |= {(p, node): b for p, b in zip(parents, slopes.tolist(), strict=True)}
            self.write(node, "variance", float(sigma[node, node] - sigma[node, parents] @ slopes))
            key = "mean" if "mean" in self.nodes[node] else "intercept"
            self.nodes[node][key] = float(means[node] - (key != "mean") * slopes @ means[parents])

    def parents(self, node):
        return [parent for parent, child in self.arcs if child == node]

    def leads(self, source, target, without=None):
        links = np.eye(len(self.names), dtype=bool)
        for ends in self.arcs.keys() - {without}:
            links[ends] = True
        return np.linalg.matrix_power(links, len(links))[source, target]

    def edit_at_random(self, generator):
        """Make one valid edit, and return it as a scenario would spell it."""
        one, other = generator.choice(len(self.names), 2, replace=False).tolist()
        amount = float(generator.uniform(0.3, 1.8))
        if generator.random() < 0.45 and (line := self._rewire(generator, one, other, amount)):
            return line
        verb = generator.choice(["set", "shift", "scale"])
        change = {"set": lambda x: amount, "shift": amount.__add__, "scale": amount.__mul__}[verb]
        if (one, other) in self.arcs:
            target = f"arc {self.arc(one, other)}"
            self.arcs[one, other] = change(self.arcs[one, other])
        else:
            key = str(generator.choice(["mean", "intercept", "variance", "sd"]))
            target = f"{key} {self.names[one]}"
            self.write(one, key, change(self.read(one, key)))
        return f"{verb} {target} {'=' if verb == 'set' else 'by'} {amount!r}"

    def _rewire(self, generator, parent, child, amount):
        refit, arc = generator.random() < 0.4, self.arc(parent, child)
        if (parent, child) not in self.arcs:
            if self.leads(child, parent):
                return None
            if refit:
                self.refit({child: [*self.parents(child), parent]})
                return f"add arc {arc} refit"
            self.arcs[parent, child] = amount
            return f"add arc {arc} = {amount!r}"
        reverse = generator.random() < 0.6 and not self.leads(parent, child, (parent, child))
        if refit:
            others = {child: [each for each in self.parents(child) if each != parent]}
            self.refit(others | ({parent: [*self.parents(parent), child]} if reverse else {}))
        elif reverse:
            self.arcs[child, parent] = self.arcs.pop((parent, child))
        else:
            del self.arcs[parent, child]
        return f"{'reverse' if reverse else 'remove'} arc {arc}" + " refit" * refit


def normal_kl(first, second):
    (mean, sigma), (other_mean, other_sigma) = first, second
    ratio, gap = np.linalg.solve(other_sigma, sigma), mean - other_mean
    distance = gap @ np.linalg.solve(other_sigma, gap)
    return (np.trace(ratio) - len(mean) + distance - np.linalg.slogdet(ratio)[1]) / 2
