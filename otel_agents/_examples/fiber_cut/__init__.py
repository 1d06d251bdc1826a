"""A backbone fibre is cut, and four regional agents, each of them right, can be wrong together."""
