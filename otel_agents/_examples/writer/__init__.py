"""A wrong figure in an article, and five agents that could have put it there. The town and its notes are made up."""
