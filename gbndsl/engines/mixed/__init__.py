"""The parts of the mixed engine, which composes the Gaussian and the discrete one."""
