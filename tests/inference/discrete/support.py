import pytest

YES, NO = 0, 1


def close(expected):
    return pytest.approx(expected, rel=1e-10, abs=1e-13)


def some_nodes(generator, model, most=3):
    return generator.permutation(len(model))[: generator.integers(1, most + 1)]
