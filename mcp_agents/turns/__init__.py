"""The one life cycle of a turn, whichever agent runs it."""
