"""A shop's support agent, whose refunds are gated and whose requests have a budget."""
