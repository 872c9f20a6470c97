"""What runs in a process of its own, because it cannot be interrupted and its memory is not known beforehand."""
