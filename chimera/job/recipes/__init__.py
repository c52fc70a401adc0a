"""What each training command does, in the fast recipe and in the paper's."""
