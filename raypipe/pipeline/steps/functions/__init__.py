"""The parts of the step `python`: finding a function, hashing it, and taking it to the workers."""
