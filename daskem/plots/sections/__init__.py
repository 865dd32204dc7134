"""The parts of the HTML report. Each module works out the figures, words or pictures of one."""
