"""The parts of Levenberg-Marquardt: the Jacobian, the damped system, the step and the penalty."""
