"""`make bench` and `make demo`: the real CLIs on scripted models, in a scratch user's home."""
