"""How runs begin, and the runs that are made from others: forks, undos and replays."""
