"""The parts of the step `where`: a checked condition, and the values that it runs on."""
