"""The scheduling state machine. It does no I/O and reads no clock.

`Scheduler` takes the books, an input and the time, and gives an answer and `effects`. Whatever may
take long is a `Search`, which runs in short steps on one snapshot and is checked when it ends.
"""
