"""The parts of check_trainer.py.

`environments` and `samples` run beside the full raypipe. The others run in the trainer's environment, in the
folder that `samples` has filled.
"""
