"""Along time: a recurrence says what happens at a `Step`, and `sweeps` apply it to any layout."""
